// A fold of each of a thread's rows over the Sharers threads that hold the row, which all get the result.
// The fold is free of order. Sharers lie Spacing threads apart, and never more than 32 shuffle together.
template <int Sharers, int Spacing, int Number, class T, int Rows, class F>
FUNCTION Run<T, Rows> fold_shared(Run<T, Rows> own, F fold) {
  constexpr int SPAN = Sharers * Spacing, GROUPS = SPAN / 32;
  UNROLLED for (int distance = Spacing; distance < SPAN && distance < 32; distance *= 2) {
    UNROLLED for (T& each : own.at) each = fold(each, SHUFFLE_XOR(each, distance, 32));
  }
  if constexpr (SPAN > 32) {
    static_assert(SPAN == THREADS && Spacing <= 32);
    __shared__ Run<T, Rows> meeting[GROUPS][Spacing];  // one for each Number, so one barrier is enough
    const int place = threadIdx.x % Spacing;
    if (threadIdx.x % 32 < Spacing) meeting[threadIdx.x / 32][place] = own;
    __syncthreads();
    own = meeting[0][place];
    UNROLLED for (int group = 1; group < GROUPS; ++group) {
      const Run<T, Rows> other = meeting[group][place];
      UNROLLED for (int row = 0; row < Rows; ++row) own.at[row] = fold(own.at[row], other.at[row]);
    }
  }
  return own;
}
