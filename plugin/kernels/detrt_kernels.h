/* The C interface of the deformable attention kernels. docs/operator.md defines what they compute. */
#ifndef DETRT_KERNELS_H_
#define DETRT_KERNELS_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum detrt_status {
  DETRT_SUCCESS = 0,
  DETRT_INVALID_ARGUMENT = 1, /* The problem contradicts itself or the operator's definition. */
  DETRT_UNSUPPORTED = 2,      /* The problem is sound, but past a limit of the kernels. */
  DETRT_LAUNCH_FAILED = 3     /* CUDA refused the launch, or the host ran out of memory. */
} detrt_status;

enum { DETRT_FLOAT32 = 0, DETRT_FLOAT16 = 1 };

enum { DETRT_MAX_LEVELS = 8, DETRT_MAX_POINTS = 64 };

/* How the work is spread over the GPU. Anything but DETRT_SCHEDULE_AUTO is for tests and tuning, and gives way to
 * DETRT_SCHEDULE_ROWS where the problem has no such variant. */
typedef enum detrt_schedule {
  DETRT_SCHEDULE_AUTO = 0,  /* By a rule on the shape and the GPU. */
  DETRT_SCHEDULE_ROWS = 1,  /* A block takes a run of queries. */
  DETRT_SCHEDULE_SPLIT = 2, /* The same with four times the lanes, for grids that leave the GPU idle. */
  DETRT_SCHEDULE_TILED = 3  /* A block takes a tile of neighbouring queries, for encoders. */
} detrt_schedule;

/* The sizes and attributes of one call. The tables are in host memory, and are not read after the call returns.
 * A stride is the size of an input's last axis. Strides and columns count elements. */
typedef struct detrt_problem {
  int64_t dtype; /* DETRT_FLOAT32 or DETRT_FLOAT16 */
  int64_t batch;
  int64_t tokens;
  int64_t queries;
  int64_t heads;
  int64_t channels;
  int64_t levels;
  int64_t points;
  const int32_t* level_shapes; /* [levels, (height, width)] */
  const int32_t* level_starts; /* [levels] */
  const int32_t* point_levels; /* [points] */
  int64_t value_stride;
  int64_t value_column;
  int64_t schedule; /* A detrt_schedule */

  /* Only detrt_attention reads the rest. */
  const float* point_scales; /* [points, (x, y)] */
  int64_t offsets_stride;
  int64_t offsets_column;
  int64_t logits_stride;
  int64_t logits_column;
  int64_t reference_levels; /* 1 or levels */
  int64_t reference_size;   /* 2 or 4 */
} detrt_problem;

/* Each call queues one kernel on `stream`, a cudaStream_t, or none if the output is empty. Tensors are in device
 * memory. Neither call allocates device memory, copies or waits, so both can be captured in a CUDA graph. */

/* MSDeformableAttention: softmax, locations, sampling and the weighted sum. */
detrt_status detrt_attention(const detrt_problem* problem, const void* value, const void* offsets, const void* logits,
                             const float* reference, void* output, void* stream);

/* MSDeformableSampling: sampling and the weighted sum. */
detrt_status detrt_sampling(const detrt_problem* problem, const void* value, const float* locations,
                            const void* weights, void* output, void* stream);

/* Why this thread's last call failed, or "" if it succeeded. Valid until the thread's next call. */
const char* detrt_last_error(void);

/* The variant that this thread's last call launched, such as "d32p12" or "general", or "" if it launched none. */
const char* detrt_last_variant(void);

#ifdef __cplusplus
}
#endif

#endif /* DETRT_KERNELS_H_ */
