// What Paddle's XPU headers need of the vendor's CUDA layer. Nothing defines the functions.
#pragma once

enum cudaError_t { cudaSuccess = 0, cudaErrorNotReady = 600 };
struct cudaDeviceProp {};
// Paddle's own headers declare these two in just this way.
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
