/* Every row of the table of ops, against finite differences and against the reference device. */
#include "tests/support/op_cases.h"

static double loss_with(rig *r, const op_graph *op, lk_value input, const double *values)
{
    rig_write(r, input, values);
    rig_run(r);
    return *rig_read(r, op->loss);
}

static double *central_differences(rig *r, const op_graph *op, lk_value input)
{
    const double step = 0x1p-18;
    double *x = rig_read(r, input), *slopes = zeros(lk_size(input));
    for (int64_t i = 0; i < lk_size(input); i++) {
        x[i] += step;
        double above = loss_with(r, op, input, x);
        x[i] -= 2 * step;
        slopes[i] = (above - loss_with(r, op, input, x)) / (2 * step);
        x[i] += step;
    }
    rig_write(r, input, x);
    return slopes;
}

static void gradients_match_finite_differences(const void *row)
{
    rig r = rig_open(1);
    op_graph op = op_case_build(&r, row, LK_F64);
    for (int i = 0; i < op.input_count; i++) {
        note_case("input %d", i);
        double *slopes = central_differences(&r, &op, op.inputs[i]);
        rig_run(&r);
        assert_close(rig_read(&r, op.gradients[i]), slopes, lk_size(op.inputs[i]), 1e-7);
    }
    rig_close(&r);
}

static void compare_with_reference(const op_case *row, lk_dtype dtype, lk_dtype reference_dtype,
                                   double tolerance)
{
    rig r = rig_open(1), reference = rig_open_reference();
    r.device->poison = true;
    op_graph op = op_case_build(&r, row, dtype);
    op_graph expected = op_case_build(&reference, row, reference_dtype);
    rig_run(&r);
    rig_run(&reference);
    note_case("%s against %s", lk_dtypes[dtype].name, lk_dtypes[reference_dtype].name);
    assert_close(rig_read(&r, op.result), rig_read(&reference, expected.result), lk_size(op.result),
                 tolerance);
    for (int i = 0; i < op.input_count; i++)
        assert_close(rig_read(&r, op.gradients[i]), rig_read(&reference, expected.gradients[i]),
                     lk_size(op.inputs[i]), tolerance);
    rig_close(&r);
    rig_close(&reference);
}

static void device_matches_reference(const void *row)
{
    compare_with_reference(row, LK_F64, LK_F64, 1e-13);
    compare_with_reference(row, LK_F32, LK_F32, 1e-5);
    compare_with_reference(row, LK_F32, LK_F64, 1e-5); /* ties f32 to the finite differences */
}

int main(void)
{
    for (const op_case *row = op_cases; row < op_cases + op_case_count; row++) {
        add_row_test(gradients_match_finite_differences, row, "finite differences", row->name);
        add_row_test(device_matches_reference, row, "reference", row->name);
    }
    return run_added_tests();
}
