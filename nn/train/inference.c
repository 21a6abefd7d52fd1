/* The graphs that run a batch in evaluation mode: predictions, label checks and scores. */
#include "nn/loss/loss.h"
#include "nn/metrics/metric.h"
#include "nn/metrics/score.h"
#include "nn/model/label_check.h"
#include "nn/train/graphs.h"

static lk_value presented(lk_forward *f, lk_output_id id)
{
    lk_value x = lk_fill(f->g, lk_real(f, f->outputs[id]), f->masks[id], 0);
    lk_shape shape = x->shape;
    shape.dims[0] = lk_model_copies(f->model, id);
    if (shape.dims[0] == 1)
        return x;
    if (shape.rank == LK_MAX_RANK)
        return lk_graph_fail(f->g, "a stack of %s has too many axes", lk_example_text(x).text);
    return lk_reshape(f->g, lk_by_example(f, id, x), lk_shape_batch(f->rows, &shape));
}

void lk_build_outputs(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                      const lk_batch *batch, const bool *needed, const lk_output_id *ids, int count,
                      lk_value *values)
{
    lk_forward f = lk_forward_over(g, layout, buffers, false);
    if (needed)
        f.invalid_labels = lk_graph_alloc(g, f.model->class_check_count, sizeof(lk_value));
    bool is_built = lk_forward_run(&f, batch);
    lk_value valid = is_built && needed ? lk_valid_examples(&f, needed) : NULL;
    for (int i = 0; i < count; i++) {
        values[i] = is_built ? presented(&f, ids[i]) : LK_NONE;
        if (valid)
            values[i] =
                lk_fill(g, values[i], lk_real(&f, lk_reshape(g, valid, LK_SHAPE(f.rows))), NAN);
    }
}

void lk_build_class_checks(lk_graph *g, const lk_buffer_layout *layout,
                           const lk_train_buffers *buffers, const lk_batch *batch,
                           const bool *wanted, double *invalid)
{
    const lk_model *model = layout->model;
    lk_forward f = lk_forward_over(g, layout, buffers, false);
    f.invalid_labels = lk_graph_alloc(g, model->class_check_count, sizeof(lk_value));
    if (!lk_forward_run(&f, batch))
        return;
    LK_EACH (loss, model->losses, model->loss_count)
        lk_forward_loss(&f, loss);
    LK_EACH (metric, model->metrics, model->metric_count)
        lk_forward_metric(&f, metric);
    lk_value all = lk_input(g, invalid, LK_F64, LK_SHAPE(batch->rows, model->class_check_count));
    for (int i = 0; i < f.check_count; i++)
        if (wanted[i])
            lk_assign(g, lk_slice(g, all, 1, i, 1), f.invalid_labels[i]);
}

void lk_build_scores(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                     const lk_batch *batch, double *records, double *losses)
{
    lk_forward f = lk_forward_over(g, layout, buffers, false);
    if (lk_forward_run(&f, batch))
        lk_accumulate_scores(&f, records, losses);
}

void lk_build_scores_of(lk_graph *g, const lk_buffer_layout *layout,
                        const lk_train_buffers *buffers, const lk_tensor *operands, double *loss)
{
    lk_forward f = lk_forward_over(g, layout, buffers, false);
    if (!lk_forward_begin(&f, 1))
        return;
    for (lk_output_id id = 0; id < lk_model_output_count(f.model); id++)
        if (operands[id].data)
            f.outputs[id] = lk_input(g, operands[id].data, operands[id].dtype, operands[id].shape);
    lk_accumulate_scores(&f, NULL, loss);
}
