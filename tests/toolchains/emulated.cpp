// Follows runtime.cpp, and does for an emulated machine what ctypes does for the host.
// Arguments: the shared memory's descriptor and size. Each request is a line, and so is its answer.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(int, char** arguments) {
  void* shared = mmap(nullptr, atoll(arguments[2]), PROT_READ | PROT_WRITE, MAP_SHARED, atoi(arguments[1]), 0);
  if (shared == MAP_FAILED) return perror("mmap"), 1;
  Pool* pool = nullptr;
  char line[8192], name[256], path[4096];
  for (void* answer = shared; printf("%lld\n", idx(answer)), fflush(stdout), fgets(line, sizeof line, stdin);) {
    idx a, b, c, d;
    if (sscanf(line, "open %lld %lld %lld", &a, &b, &c) == 3) {
      answer = pool = open_pool(a, (char*)b, c);
    } else if (sscanf(line, "find %255s %4095[^\n]", name, path) == 2) {
      void* library = dlopen(path, RTLD_NOW);
      answer = library ? dlsym(library, name) : nullptr;
      if (!answer) return fprintf(stderr, "%s\n", dlerror()), 1;
    } else if (sscanf(line, "run %lld %lld %lld %lld", &a, &b, &c, &d) == 4) {
      run(pool, (const Call*)a, b, (const Argument*)c, (char* const*)d);
    } else {
      return fprintf(stderr, "bad request: %s", line), 1;
    }
  }
  if (pool) close_pool(pool);
}
