/* Matmuls through cuBLASLt, with the bias as an epilogue. It thinks in columns and adds a bias
 * along them, so it is asked for the transpose: C' = B' A'. An activation is no epilogue here,
 * because its GELU is not PyTorch's and its ReLU is reported to turn NaN into 0, which would hide a
 * divergence. */
#include "core/cuda/gpu.h"

enum { MOST_WORKSPACE_BYTES = 32 << 20 };
enum { RESULT, A, B, BIAS }; /* the operands */

typedef struct matmul_descriptors {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[3];
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulAlgo_t algorithm;
} matmul_descriptors;

#define SET(kind, descriptor, attribute, type, value) \
    LK_CUBLAS(cublasLt##kind##SetAttribute, descriptor, attribute, &(type){value}, sizeof(type))

static cudaDataType_t data_type(lk_dtype dtype)
{
    return dtype == LK_F64   ? CUDA_R_64F
           : dtype == LK_F32 ? CUDA_R_32F
           : dtype == LK_F16 ? CUDA_R_16F
                             : CUDA_R_16BF;
}

/* A matrix stored by rows is its own transpose stored by columns. */
static lk_status describe_matrix(const lk_tensor *x, cublasLtMatrixLayout_t *layout)
{
    lk_matrix m = lk_matrix_of(x);
    LK_TRY(LK_CUBLAS(cublasLtMatrixLayoutCreate, layout, data_type(x->dtype),
                     m.by_rows ? m.columns : m.rows, m.by_rows ? m.rows : m.columns, m.leading));
    if (m.batches == 1)
        return LK_OK;
    LK_TRY(SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
               (int32_t)m.batches));
    return SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
               m.batch_stride);
}

static lk_status set_bias(const lk_kernel *kernel, const matmul_descriptors *p, uintptr_t moved_by)
{
    if (kernel->operand_count <= BIAS)
        return LK_OK;
    return SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t,
               (uintptr_t)kernel->operands[BIAS].data + moved_by);
}

static lk_status describe_operation(const lk_gpu *gpu, const lk_kernel *kernel,
                                    matmul_descriptors *p)
{
    lk_dtype dtype = kernel->operands[A].dtype;
    cublasComputeType_t arithmetic = dtype == LK_F64 ? CUBLAS_COMPUTE_64F
                                     : dtype == LK_F32 && gpu->device.tf32
                                         ? CUBLAS_COMPUTE_32F_FAST_TF32
                                         : CUBLAS_COMPUTE_32F;
    LK_TRY(LK_CUBLAS(cublasLtMatmulDescCreate, &p->operation, arithmetic,
                     data_type(lk_dtypes[dtype].compute_type)));
    LK_TRY(SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
               lk_matrix_of(&kernel->operands[B]).by_rows ? CUBLAS_OP_N : CUBLAS_OP_T));
    LK_TRY(SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
               lk_matrix_of(&kernel->operands[A]).by_rows ? CUBLAS_OP_N : CUBLAS_OP_T));
    if (kernel->operand_count > BIAS)
        LK_TRY(SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
                   CUBLASLT_EPILOGUE_BIAS));
    /* The heuristic looks at the bias's alignment, and would take a null pointer for none. */
    return set_bias(kernel, p, LK_ALIGNMENT);
}

static lk_status describe_preference(const lk_kernel *kernel, matmul_descriptors *p)
{
    static const struct {
        cublasLtMatmulPreferenceAttributes_t attribute;
        int operand;
    } alignments[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, B},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, A},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, RESULT},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, RESULT},
    };
    LK_TRY(LK_CUBLAS(cublasLtMatmulPreferenceCreate, &p->preference));
    for (int i = 0; i < LK_COUNT(alignments); i++) {
        const lk_tensor *x = &kernel->operands[alignments[i].operand];
        uintptr_t starts =
            (uintptr_t)x->data | lk_matrix_of(x).batch_stride * lk_dtypes[x->dtype].size;
        LK_TRY(SET(MatmulPreference, p->preference, alignments[i].attribute, uint32_t,
                   (uint32_t)lk_alignment_of(starts, LK_ALIGNMENT)));
    }
    /* Parts of a split sum are added in f32, not in the type of the result. */
    LK_TRY(SET(MatmulPreference, p->preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
               uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    return SET(MatmulPreference, p->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
               MOST_WORKSPACE_BYTES);
}

static lk_status multiply(lk_gpu *gpu, const lk_kernel *kernel, void *descriptors)
{
    static const float f32[] = {0, 1};
    static const double f64[] = {0, 1};
    const matmul_descriptors *p = descriptors;
    const lk_tensor *x = kernel->operands;
    bool wide = x[RESULT].dtype == LK_F64;
    const void *zero = wide ? (const void *)&f64[0] : &f32[0],
               *one = wide ? (const void *)&f64[1] : &f32[1];
    LK_TRY(set_bias(kernel, p, 0));
    return LK_CUBLAS(cublasLtMatmul, gpu->cublas, p->operation, one, x[B].data, p->layouts[B],
                     x[A].data, p->layouts[A], zero, x[RESULT].data, p->layouts[RESULT],
                     x[RESULT].data, p->layouts[RESULT], &p->algorithm, kernel->workspace,
                     kernel->workspace_bytes, gpu->compute);
}

static void release(void *descriptors)
{
    const matmul_descriptors *p = descriptors;
    if (p->operation)
        lk_cublas.cublasLtMatmulDescDestroy(p->operation);
    if (p->preference)
        lk_cublas.cublasLtMatmulPreferenceDestroy(p->preference);
    for (int o = RESULT; o <= B; o++)
        if (p->layouts[o])
            lk_cublas.cublasLtMatrixLayoutDestroy(p->layouts[o]);
}

lk_status lk_gpu_prepare_matmul(lk_gpu *gpu, lk_region *region, lk_kernel *kernel)
{
    lk_gpu_task *task = kernel->state;
    matmul_descriptors *p = task->descriptors = lk_region_alloc(region, 1, sizeof *p);
    if (!p)
        return LK_NO_MEMORY;
    task->release = release;
    if (lk_matrix_of(kernel->operands).batches > INT32_MAX)
        return LK_OK;
    for (int o = RESULT; o <= B; o++)
        LK_TRY(describe_matrix(&kernel->operands[o], &p->layouts[o]));
    LK_TRY(describe_operation(gpu, kernel, p));
    LK_TRY(describe_preference(kernel, p));

    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    cublasStatus_t result = lk_cublas.cublasLtMatmulAlgoGetHeuristic(
        gpu->cublas, p->operation, p->layouts[B], p->layouts[A], p->layouts[RESULT],
        p->layouts[RESULT], p->preference, 1, &best, &found);
    if (result != CUBLAS_STATUS_SUCCESS || found == 0)
        return LK_OK;
    p->algorithm = best.algo;
    kernel->workspace_bytes = (int64_t)best.workspaceSize;
    task->call = multiply;
    return LK_OK;
}
