// The kernels and their launcher, compiled for the CPU from the source that nvcc compiles.
#include "harness/intrinsics.h"

#include "kernels/launch.cu"
