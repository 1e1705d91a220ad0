// BKCL, the XPU's library of collectives, as xpusim provides it. Counts are in elements.
// A call is queued on its stream, and returns once the other ranks have made theirs.
#pragma once

#include "xpu/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BKCL_UNIQUE_ID_BYTES 128

typedef struct BKCLContext* BKCLContext_t;

typedef struct {
  char id[BKCL_UNIQUE_ID_BYTES];
} BKCLUniqueId;

typedef enum {
  BKCL_SUCCESS,
  BKCL_INVALID_ARGUMENT,
  BKCL_RUNTIME_ERROR,
  BKCL_SYSTEM_ERROR,
  BKCL_INTERNAL_ERROR
} BKCLResult_t;

typedef enum {
  BKCL_FLOAT,
  BKCL_FLOAT16,
  BKCL_BFLOAT16,
  BKCL_FLOAT64,
  BKCL_INT32,
  BKCL_INT64,
  BKCL_UINT8
} BKCLDataType;

typedef enum { BKCL_ADD, BKCL_PRODUCT, BKCL_MIN, BKCL_MAX } BKCLOp;

BKCLResult_t bkcl_get_unique_id(BKCLUniqueId* id);
// The rank is the current device's.
BKCLResult_t bkcl_init_rank(BKCLContext_t* context, int rank, int ranks, const BKCLUniqueId* id);
// A context for each of these devices, or with null for the first so many.
BKCLResult_t bkcl_comm_init_all(BKCLContext_t* contexts, int ranks, const int* devices);
BKCLResult_t bkcl_destroy_context(BKCLContext_t context);

// The thread's calls between these two start together.
BKCLResult_t bkcl_group_start(void);
BKCLResult_t bkcl_group_end(void);

BKCLResult_t bkcl_all_reduce(BKCLContext_t context, const void* source, void* destination,
                             size_t count, BKCLDataType type, BKCLOp op, XPUStream stream);
// In these three, the count is that of one rank's chunk.
BKCLResult_t bkcl_all_gather(BKCLContext_t context, const void* source, size_t count,
                             void* destination, BKCLDataType type, XPUStream stream);
BKCLResult_t bkcl_reduce_scatter(BKCLContext_t context, const void* source, void* destination,
                                 size_t count, BKCLDataType type, BKCLOp op, XPUStream stream);
BKCLResult_t bkcl_all_to_all(BKCLContext_t context, const void* source, size_t count,
                             void* destination, BKCLDataType type, XPUStream stream);
BKCLResult_t bkcl_broadcast(BKCLContext_t context, const void* source, void* destination,
                            size_t count, BKCLDataType type, int root, XPUStream stream);
BKCLResult_t bkcl_send(BKCLContext_t context, const void* source, size_t count, int peer,
                       BKCLDataType type, XPUStream stream);
BKCLResult_t bkcl_recv(BKCLContext_t context, void* destination, size_t count, int peer,
                       BKCLDataType type, XPUStream stream);

#ifdef __cplusplus
}
#endif
