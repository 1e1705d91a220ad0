// Paddle's own header, which XPU kernels include for its matrix descriptors, without a BLAS.
#pragma once

enum CBLAS_LAYOUT { CblasRowMajor = 101, CblasColMajor };
enum CBLAS_TRANSPOSE { CblasNoTrans = 111, CblasTrans, CblasConjTrans };
enum CBLAS_UPLO { CblasUpper = 121, CblasLower };
enum CBLAS_DIAG { CblasNonUnit = 131, CblasUnit };
enum CBLAS_SIDE { CblasLeft = 141, CblasRight };

#include_next "paddle/phi/kernels/funcs/blas/blas.h"
