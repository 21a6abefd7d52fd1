/* Prepares a colour frame for an agent: grey, resized to 110 x 84, cropped to 84 x 84, in bytes.
 *
 *     frames IN.npy OUT.npy
 */
#include <lockstep/tensor.h>

/* [to, from]: bilinear weights, with the centres of the pixels aligned. */
static lk_tensor *interpolation(lk_workspace *w, int64_t to, int64_t from)
{
    double last = (double)from - 1, margin = ((double)from / (double)to - 1) / 2;
    lk_tensor *centres =
        lk_tensor_clip(w, lk_tensor_linspace(w, LK_F32, margin, last - margin, to), 0, last);
    lk_tensor *distances =
        lk_tensor_abs(w, lk_tensor_subtract(w, lk_tensor_reshape(w, centres, LK_SHAPE(to, 1)),
                                            lk_tensor_linspace(w, LK_F32, 0, last, from)));
    return lk_tensor_clip(w, lk_tensor_subtract(w, lk_tensor_number(w, distances, 1), distances), 0,
                          1);
}

static lk_tensor *prepare(lk_workspace *w, const lk_tensor *frame)
{
    static float luma[] = {0.299F, 0.587F, 0.114F};
    lk_shape shape = lk_tensor_shape(frame);
    lk_tensor *x = lk_tensor_matmul(w, lk_tensor_cast(w, frame, LK_F32),
                                    lk_tensor_wrap(w, luma, LK_F32, LK_SHAPE(3), LK_C_ORDER));
    x = lk_tensor_matmul(w, interpolation(w, 110, shape.dims[0]), x);
    x = lk_tensor_tensordot(w, x, interpolation(w, 84, shape.dims[1]), LK_AXES(1), LK_AXES(1));
    x = lk_tensor_slice(w, x, 0, 18, 18 + 84, 1);
    return lk_tensor_cast(w, lk_tensor_round(w, lk_tensor_clip(w, x, 0, 255)), LK_U8);
}

int main(int argc, char **argv)
{
    lk_workspace *w = NULL;
    if (argc != 3 || lk_workspace_create(1, &w) != LK_OK) {
        fprintf(stderr, "usage: frames IN.npy OUT.npy\n");
        return 2;
    }
    lk_tensor_save(w, prepare(w, lk_tensor_load(w, argv[1])), argv[2]);
    lk_status status = lk_workspace_status(w);
    if (status != LK_OK)
        fprintf(stderr, "frames: %s\n", lk_error_message());
    lk_workspace_free(w);
    return status != LK_OK;
}
