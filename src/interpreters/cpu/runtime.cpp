// Runs a list of kernel calls on a pool of threads. Which thread takes which unit changes no bit.
#include <dlfcn.h>
#include <fenv.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

typedef long long idx;
typedef unsigned long long u64;
typedef void (*Kernel)(char* const* pointers, idx first, idx last, const idx* blocks, char* scratch);

struct Argument { idx base, offset; };
struct Call { Kernel kernel; idx units, tasks, blocks[2], arguments; };
struct Pool;

struct alignas(128) Member {
  u64 share;  // the next task in the low half, the end in the high half
  Pool* pool;
  char* scratch;
  pthread_t thread;
};

struct Pool {
  alignas(128) u64 round;
  alignas(128) idx unfinished;
  alignas(128) const Call* call;
  char* const* pointers;
  idx size, sleepers;
  bool closing;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  Member* members;
};

#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_SEQ_CST)
#define ADD(x, amount) __atomic_add_fetch(&(x), amount, __ATOMIC_SEQ_CST)

// Spin briefly, since the next kernel is usually microseconds away, then let others have the core.
static void wait_a_moment(int attempt) {
  if (attempt > 2000) sched_yield();
#if defined(__x86_64__)
  else __builtin_ia32_pause();
#endif
}

// A thread starts with its own share, which keeps data in its cache, and then helps the others.
// The call is read only once a task is claimed, because until that ends the call cannot change.
static void work(Member* self) {
  Pool* pool = self->pool;
  for (idx step = 0; step < pool->size; ++step) {
    u64& share = pool->members[(self - pool->members + step) % pool->size].share;
    for (u64 seen = LOAD(share); unsigned(seen) < seen >> 32;) {
      if (!__atomic_compare_exchange_n(&share, &seen, seen + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) continue;
      const Call& call = *pool->call;
      const idx task = unsigned(seen++);
      call.kernel(pool->pointers, call.units * task / call.tasks, call.units * (task + 1) / call.tasks,
                  call.blocks, self->scratch);
      ADD(pool->unfinished, -1);
    }
  }
}

static void* serve(void* member) {
  Member* self = (Member*)member;
  Pool* pool = self->pool;
  fesetenv(FE_DFL_ENV);
  for (u64 served = 0;;) {
    for (int attempt = 0; attempt < 4000 && LOAD(pool->round) == served; ++attempt) wait_a_moment(attempt);
    if (LOAD(pool->round) == served) {
      pthread_mutex_lock(&pool->mutex);
      ADD(pool->sleepers, 1);
      while (LOAD(pool->round) == served) pthread_cond_wait(&pool->wake, &pool->mutex);
      ADD(pool->sleepers, -1);
      pthread_mutex_unlock(&pool->mutex);
    }
    served = LOAD(pool->round);
    if (LOAD(pool->closing)) return nullptr;
    work(self);
  }
}

static void announce(Pool* pool) {
  ADD(pool->round, 1);
  if (LOAD(pool->sleepers)) {
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
  }
}

extern "C" void close_pool(Pool* pool) {
  __atomic_store_n(&pool->closing, true, __ATOMIC_SEQ_CST);
  announce(pool);
  for (idx at = 1; at < pool->size; ++at) pthread_join(pool->members[at].thread, nullptr);
  delete[] pool->members;
  delete pool;
}

// The caller is the first member. Null if the system gives no more threads.
extern "C" Pool* open_pool(idx size, char* scratch, idx scratch_bytes_each) {
  Pool* pool = new Pool{};
  pthread_mutex_init(&pool->mutex, nullptr);
  pthread_cond_init(&pool->wake, nullptr);
  pool->members = new Member[size]{};
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);  // signals belong to the caller's threads
  for (; pool->size < size; ++pool->size) {
    Member& member = pool->members[pool->size];
    member.pool = pool;
    member.scratch = scratch + pool->size * scratch_bytes_each;
    if (pool->size && pthread_create(&member.thread, nullptr, serve, &member)) break;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (pool->size == size) return pool;
  close_pool(pool);
  return nullptr;
}

// A masked load of a constant whose mask is always empty never brings its page in, and while the page
// is absent the processor takes hundreds of cycles over that load, every time.
extern "C" void touch_library(const void* function) {
  Dl_info found;
  if (!dladdr(function, &found)) return;
  const char* const base = (const char*)found.dli_fbase;
  const auto* const header = (const ElfW(Ehdr)*)base;
  const auto* const segments = (const ElfW(Phdr)*)(base + header->e_phoff);
  for (const auto* segment = segments; segment < segments + header->e_phnum; ++segment) {
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_R)) continue;
    for (u64 at = segment->p_vaddr; at < segment->p_vaddr + segment->p_filesz; at = (at | 4095) + 1) {
      (void)*(const volatile char*)(base + at);
    }
  }
}

static idx milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

// Runs the calls from `first` on, and gives the number of the next. It returns early once `patience`
// milliseconds have passed, because Python handles a signal only when it has control.
extern "C" idx run(Pool* pool, const Call* calls, idx count, const Argument* argument, char* const* bases,
                   idx first = 0, idx patience = 1LL << 60) {
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  const idx deadline = milliseconds() + patience;
  const Call* call = calls;
  for (; call < calls + first; ++call) argument += call->arguments;
  for (; call < calls + count && (call == calls + first || milliseconds() < deadline); ++call) {
    char* pointers[call->arguments];
    for (char*& pointer : pointers) pointer = bases[argument->base] + argument->offset, ++argument;
    if (call->tasks == 1) {
      call->kernel(pointers, 0, call->units, call->blocks, pool->members[0].scratch);
      continue;
    }
    pool->call = call;
    pool->pointers = pointers;
    ADD(pool->unfinished, call->tasks);
    for (idx at = 0; at < pool->size; ++at) {
      const u64 start = call->tasks * at / pool->size, end = call->tasks * (at + 1) / pool->size;
      __atomic_store_n(&pool->members[at].share, end << 32 | start, __ATOMIC_SEQ_CST);
    }
    announce(pool);
    work(pool->members);
    for (int attempt = 0; LOAD(pool->unfinished); attempt += attempt < 4000) wait_a_moment(attempt);
  }
  fesetenv(&callers);
  return call - calls;
}
