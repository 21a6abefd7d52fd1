/* cuBLASLt's matmul by its definition, in column order, from descriptors that the real library
 * keeps. */
#include "tests/mock/mock.h"

#include <cublasLt.h>
#include <stdlib.h>

#define GET(kind, descriptor, attribute, value)                                          \
    REQUIRE(cublasLt##kind##GetAttribute(descriptor, attribute, &(value), sizeof(value), \
                                         &(size_t){0}) == CUBLAS_STATUS_SUCCESS)

enum { WORKSPACE_BYTES = 4096 };

typedef struct matrix {
    char *data;
    lk_dtype dtype;
    uint64_t rows, columns; /* after any transposition */
    int64_t row_stride, column_stride, batch_stride;
    int32_t batches;
} matrix;

typedef struct matmul_call {
    matrix a, b, d;
    const void *bias;
    bool tf32;
} matmul_call;

static matrix read_matrix(cublasLtMatrixLayout_t layout, const void *data, int32_t operation,
                          uint64_t alignment)
{
    matrix m = {.data = (char *)data, .row_stride = 1};
    uint32_t type = 0;
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_TYPE, type);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_ROWS, m.rows);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_COLS, m.columns);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_LD, m.column_stride);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, m.batches);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
    m.dtype = type == CUDA_R_64F   ? LK_F64
              : type == CUDA_R_32F ? LK_F32
              : type == CUDA_R_16F ? LK_F16
                                   : LK_BF16;
    int64_t span =
        (m.batches - 1) * m.batch_stride + (int64_t)((m.columns - 1) * m.column_stride + m.rows);
    REQUIRE(m.column_stride >= (int64_t)m.rows && (uintptr_t)data % alignment == 0);
    REQUIRE(is_device_memory(data, span * lk_dtypes[m.dtype].size));
    if (operation == CUBLAS_OP_N)
        return m;
    return (matrix){m.data,          m.dtype, m.columns,      m.rows,
                    m.column_stride, 1,       m.batch_stride, m.batches};
}

static int64_t offset_in(const matrix *m, int64_t batch, uint64_t row, uint64_t column)
{
    return batch * m->batch_stride + (int64_t)row * m->row_stride +
           (int64_t)column * m->column_stride;
}

static void multiply(void *argument)
{
    const matmul_call *p = argument;
    uint64_t depth = p->a.columns;
    double *a = zeroed((p->a.rows + 1) * depth * sizeof *a), *b = a + p->a.rows * depth;
    double error = error_in("matmul");
    for (int64_t batch = 0; batch < p->d.batches; batch++) {
        for (uint64_t e = 0; e < p->a.rows * depth; e++)
            a[e] = read_real(p->a.data, p->a.dtype, offset_in(&p->a, batch, e / depth, e % depth),
                             p->tf32);
        for (uint64_t j = 0; j < p->d.columns; j++) {
            for (uint64_t k = 0; k < depth; k++)
                b[k] = read_real(p->b.data, p->b.dtype, offset_in(&p->b, batch, k, j), p->tf32);
            for (uint64_t i = 0; i < p->d.rows; i++) {
                double sum = p->bias ? read_real(p->bias, p->d.dtype, (int64_t)i, false) : 0;
                for (uint64_t k = 0; k < depth; k++)
                    sum += a[i * depth + k] * b[k];
                write_real(p->d.data, p->d.dtype, offset_in(&p->d, batch, i, j), sum * error);
            }
        }
    }
    free(a);
}

struct cublasLtContext {
    CUcontext context;
};

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    *handle = zeroed(sizeof **handle);
    (*handle)->context = current_context();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    REQUIRE(handle->context == current_context());
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

/* The algorithm remembers the alignments that it was promised. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int room,
                                              cublasLtMatmulHeuristicResult_t *results, int *found)
{
    REQUIRE(handle->context == current_context() && operation && a && b && c == d && room > 0);
    *results = (cublasLtMatmulHeuristicResult_t){.workspaceSize = WORKSPACE_BYTES};
    for (int i = 0; i < 4; i++) {
        uint32_t alignment = 0;
        GET(MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i,
            alignment);
        results->algo.data[i] = alignment;
    }
    *found = !getenv("MOCK_DECLINES");
    return *found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream)
{
    int32_t a_operation = 0, b_operation = 0, arithmetic = 0, scale_type = 0;
    uint32_t epilogue = 0;
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSA, a_operation);
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSB, b_operation);
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, arithmetic);
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale_type);
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    matmul_call p = {read_matrix(a_layout, a, a_operation, algorithm->data[0]),
                     read_matrix(b_layout, b, b_operation, algorithm->data[1]),
                     read_matrix(d_layout, d, CUBLAS_OP_N, algorithm->data[3]), NULL,
                     arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32};
    if (epilogue == CUBLASLT_EPILOGUE_BIAS) {
        GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
        REQUIRE(is_device_memory(p.bias, p.d.rows * lk_dtypes[p.d.dtype].size));
    }
    lk_dtype scale = scale_type == CUDA_R_64F ? LK_F64 : LK_F32;
    REQUIRE(handle->context == current_context());
    REQUIRE(c == d && c_layout == d_layout && p.a.dtype == p.b.dtype);
    REQUIRE(p.d.dtype == p.a.dtype || p.d.dtype == lk_dtypes[p.a.dtype].compute_type);
    REQUIRE(scale == lk_dtypes[p.d.dtype].compute_type &&
            (arithmetic == CUBLAS_COMPUTE_64F) == (scale == LK_F64));
    REQUIRE(lk_read_element(alpha, scale, 0) == 1 && lk_read_element(beta, scale, 0) == 0);
    REQUIRE(p.a.rows == p.d.rows && p.a.columns == p.b.rows && p.b.columns == p.d.columns);
    REQUIRE(p.a.batches == p.d.batches && p.b.batches == p.d.batches);
    REQUIRE(workspace_bytes >= WORKSPACE_BYTES && (uintptr_t)workspace % 256 == 0);
    counts.products++;
    cuMemsetD8Async((CUdeviceptr)workspace, 0xFF, WORKSPACE_BYTES, stream);
    enqueue(stream, multiply, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
