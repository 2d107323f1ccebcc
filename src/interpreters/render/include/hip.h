// The HIP dialect. Shuffles name their width, so a 64-lane wavefront acts as two groups of 32.
// The compiler's own square root is correctly rounded; HIP's __fsqrt_rn is not.
#define FUNCTION __device__ inline __attribute__((always_inline))
#define MATH(name) __builtin_##name
#define SHUFFLE_DOWN(value, distance, width) __shfl_down(value, distance, width)
#define SHUFFLE_XOR(value, distance, width) __shfl_xor(value, distance, width)
