/* Writes a group of element-wise nodes as a program. */
#include "core/plan/schedule.h"

#include <math.h>
#include <string.h>

typedef struct writer {
    lk_schedule *s;
    const lk_group *group;
    int results[LK_MAX_FUSED]; /* the instruction that computes each member */
    lk_instruction code[LK_MAX_INSTRUCTIONS];
    int length;
    lk_tensor operands[LK_MAX_OPERANDS];
    lk_operand_ref refs[LK_MAX_OPERANDS];
    bool accumulated[LK_MAX_OPERANDS];
    int operand_count;
} writer;

static bool are_alike(const lk_instruction *a, const lk_instruction *b)
{
    return a->action == b->action && a->op == b->op && a->dtype == b->dtype &&
           a->operand == b->operand && a->number.integer == b->number.integer &&
           memcmp(a->arguments, b->arguments, sizeof a->arguments) == 0;
}

/* A program finds each value once, though higher derivatives build many again and again. */
static int emit(writer *w, lk_instruction instruction)
{
    for (int i = 0; !lk_writes_operand(&instruction) && i < w->length; i++)
        if (are_alike(&w->code[i], &instruction))
            return i;
    w->code[w->length] = instruction;
    return w->length++;
}

static int find_operand(const writer *w, const lk_tensor *tensor, lk_operand_ref ref)
{
    size_t bytes = tensor->shape.rank * sizeof *tensor->strides;
    for (int i = 0; i < w->operand_count; i++)
        if (w->refs[i].storage == ref.storage && w->refs[i].offset == ref.offset &&
            w->refs[i].advance == ref.advance &&
            memcmp(w->operands[i].strides, tensor->strides, bytes) == 0)
            return i;
    return -1;
}

static int add_operand(writer *w, lk_tensor tensor, lk_operand_ref ref)
{
    int known = find_operand(w, &tensor, ref);
    if (known >= 0)
        return known;
    w->operands[w->operand_count] = tensor;
    w->refs[w->operand_count] = ref;
    return w->operand_count++;
}

static int convert(writer *w, int value, lk_dtype dtype)
{
    lk_dtype given = w->code[value].dtype;
    if (given == dtype || lk_dtypes[given].compute_type == dtype)
        return value;
    return emit(w, (lk_instruction){.action = LK_COMPUTE,
                                    .op = LK_CAST,
                                    .dtype = dtype,
                                    .argument_count = 1,
                                    .arguments = {value}});
}

/* In the program's shape: what has one element for each row is repeated along it. */
static lk_tensor spread(const writer *w, lk_value x)
{
    lk_tensor tensor = lk_tensor_of(x);
    for (int axis = 0; w->group && axis < x->shape.rank; axis++)
        if (tensor.shape.dims[axis] != w->group->domain.shape.dims[axis]) {
            tensor.shape.dims[axis] = w->group->domain.shape.dims[axis];
            tensor.strides[axis] = 0;
        }
    return tensor;
}

/* The instruction that gives `x`. If that is a load, it converts to `compute_type` on the way. */
static int fetch(writer *w, lk_value x, lk_dtype compute_type)
{
    lk_value base = x->base;
    int member = w->group ? lk_member_index(w->group, base) : -1;
    if (member >= 0)
        return w->results[member];
    if (base->op == LK_OP_CONSTANT)
        return emit(w, (lk_instruction){.action = LK_LOAD_NUMBER,
                                        .dtype = lk_dtypes[x->dtype].compute_type,
                                        .number = base->number});
    if (base->op == LK_OP_INDEX)
        return emit(w,
                    (lk_instruction){.action = LK_LOAD_INDEX,
                                     .dtype = LK_I64,
                                     .operand = add_operand(w, spread(w, x), (lk_operand_ref){0}),
                                     .number.integer = x->offset});
    int operand = add_operand(w, spread(w, x), lk_operand_ref_of(x));
    return emit(w, (lk_instruction){.action = LK_LOAD, .dtype = compute_type, .operand = operand});
}

static bool is_one(lk_value x)
{
    return x->base->op == LK_OP_CONSTANT && lk_is_real(x->dtype) && x->base->number.real == 1;
}

static int compute(writer *w, lk_value node)
{
    lk_dtype compute_type = lk_dtypes[node->dtype].compute_type;
    if (node->scalar == LK_MUL && is_one(node->inputs[0]) && node->dtype == compute_type)
        return fetch(w, node->inputs[1], compute_type); /* as where a derivative starts */
    if (node->scalar == LK_CAST) {
        lk_value x = node->inputs[0];
        lk_dtype load_as =
            node->dtype == compute_type ? compute_type : lk_dtypes[x->dtype].compute_type;
        return convert(w, fetch(w, x, load_as), node->dtype);
    }
    lk_instruction instruction = {.action = LK_COMPUTE,
                                  .op = node->scalar,
                                  .dtype = compute_type,
                                  .argument_count = node->input_count};
    for (int i = 0; i < node->input_count; i++)
        instruction.arguments[i] = fetch(w, node->inputs[i], compute_type);
    return convert(w, emit(w, instruction), node->dtype);
}

static int combine(writer *w, lk_value node)
{
    return emit(w, (lk_instruction){.action = LK_COMBINE,
                                    .op = node->scalar,
                                    .dtype = node->dtype,
                                    .argument_count = 1,
                                    .arguments = {fetch(w, node->inputs[0], node->dtype)}});
}

static void accumulate(writer *w, lk_value node)
{
    int value = fetch(w, node->inputs[0], node->dtype);
    int operand = add_operand(w, lk_tensor_of(node), lk_operand_ref_of(node));
    w->accumulated[operand] = true;
    emit(w, (lk_instruction){.action = LK_ACCUMULATE,
                             .op = node->scalar,
                             .dtype = node->dtype,
                             .argument_count = 1,
                             .arguments = {value},
                             .operand = operand});
}

static void store(writer *w, int value, lk_tensor tensor, lk_operand_ref ref)
{
    int overwrites = find_operand(w, &tensor, ref);
    emit(w, (lk_instruction){.action = LK_STORE,
                             .dtype = w->code[value].dtype,
                             .argument_count = 1,
                             .arguments = {value},
                             .operand = add_operand(w, tensor, ref),
                             .overwrites = overwrites});
}

/* Puts the axes in the order outer, reduced, inner, and leaves out those of size 1. */
static int order_axes(const lk_shape *shape, lk_axes axes, int *order, lk_program *program)
{
    int64_t *extents[] = {&program->outer, &program->reduced, &program->inner};
    int count = 0;
    for (int part = 0; part < LK_COUNT(extents); part++) {
        *extents[part] = 1;
        for (int axis = 0; axis < shape->rank; axis++) {
            int its_part = axes & LK_AXIS(axis) ? 1 : axes >> axis ? 0 : 2;
            if (its_part == part && shape->dims[axis] != 1) {
                order[count++] = axis;
                *extents[part] *= shape->dims[axis];
            }
        }
    }
    return count;
}

/* Merges neighbouring axes that every operand walks evenly, so that inner loops grow long. */
static void collapse_axes(writer *w, const lk_shape *shape, lk_axes axes, lk_program *program)
{
    int order[LK_MAX_RANK], kept[LK_MAX_RANK] = {0};
    int count = order_axes(shape, axes, order, program);
    lk_shape *merged = &program->shape;
    for (int i = 0; i < count; i++) {
        int64_t dim = shape->dims[order[i]];
        bool even = i > 0;
        for (int o = 0; even && o < w->operand_count; o++) {
            const int64_t *strides = w->operands[o].strides;
            even = w->accumulated[o] || strides[order[i - 1]] == strides[order[i]] * dim;
        }
        if (!even)
            merged->dims[merged->rank++] = 1;
        merged->dims[merged->rank - 1] *= dim;
        kept[merged->rank - 1] = order[i];
    }
    if (count == 0)
        *merged = LK_SHAPE(1);
    for (int o = 0; o < w->operand_count; o++) {
        lk_tensor before = w->operands[o];
        if (w->accumulated[o])
            continue;
        w->operands[o].shape = *merged;
        for (int axis = 0; axis < merged->rank; axis++)
            w->operands[o].strides[axis] = count ? before.strides[kept[axis]] : 1;
    }
}

static lk_status finish(writer *w, const lk_domain *domain)
{
    if (lk_shape_size(&domain->shape) == 0)
        return LK_OK;
    lk_kernel kernel = {
        .op = LK_OP_MAP, .operands = w->operands, .operand_count = w->operand_count};
    kernel.program.by_rows = domain->row_axes != 0;
    collapse_axes(w, &domain->shape, domain->row_axes ? domain->row_axes : domain->axes,
                  &kernel.program);
    kernel.program.length = w->length;
    kernel.program.code = lk_region_copy(w->s->region, w->code, w->length, sizeof *w->code);
    return kernel.program.code ? lk_schedule_add(w->s, kernel, w->refs) : LK_NO_MEMORY;
}

/* Not an initialiser, which would clear the writer's large arrays for every program. */
static void start(writer *w, lk_schedule *s, const lk_group *group)
{
    w->s = s;
    w->group = group;
    w->length = w->operand_count = 0;
    memset(w->results, 0, sizeof w->results);
    memset(w->accumulated, 0, sizeof w->accumulated);
}

lk_status lk_schedule_group(lk_schedule *s, const lk_group *group)
{
    writer w;
    start(&w, s, group);
    for (int m = 0; m < group->count; m++) {
        lk_value node = group->members[m];
        if (node->op == LK_OP_MAP)
            w.results[m] = compute(&w, node);
        else if (node->op == LK_OP_ASSIGN)
            w.results[m] = fetch(&w, node->inputs[0], lk_dtypes[node->dtype].compute_type);
        else if (lk_is_at_hand(&group->domain, node))
            w.results[m] = combine(&w, node);
        else if (lk_shape_size(&group->domain.shape) > 0)
            accumulate(&w, node);
        else
            LK_TRY(lk_schedule_fill(
                s, node, node->scalar == LK_MAX && lk_is_real(node->dtype) ? -INFINITY : 0));
    }
    for (int m = 0; m < group->count; m++) {
        lk_value node = group->members[m];
        lk_value to = node->op == LK_OP_ASSIGN ? node->inputs[1] : node;
        if (node->op == LK_OP_ASSIGN ||
            (lk_is_at_hand(&group->domain, node) && lk_is_stored_by(s, group, node)))
            store(&w, w.results[m], spread(&w, to), lk_operand_ref_of(to));
    }
    return finish(&w, &group->domain);
}

lk_status lk_schedule_copy(lk_schedule *s, lk_value from, lk_value to)
{
    writer w;
    start(&w, s, NULL);
    store(&w, fetch(&w, from, lk_dtypes[from->dtype].compute_type), lk_tensor_of(to),
          lk_operand_ref_of(to));
    return finish(&w, &(lk_domain){.shape = from->shape});
}

lk_status lk_schedule_fill(lk_schedule *s, lk_value node, double value)
{
    lk_node constant = {.op = LK_OP_CONSTANT,
                        .dtype = node->dtype,
                        .shape = node->shape,
                        .base = &constant,
                        .number.real = value};
    return lk_schedule_copy(s, &constant, node);
}

lk_status lk_schedule_reload(lk_schedule *s, lk_scheduled_kernel *scheduled, const bool *marked)
{
    lk_program *program = &scheduled->kernel.program;
    lk_instruction *code = lk_region_copy(s->region, program->code, program->length, sizeof *code);
    lk_operand_ref *refs =
        lk_region_alloc(&s->scratch, scheduled->kernel.operand_count, sizeof *refs);
    if (!code || !refs)
        return LK_NO_MEMORY;
    bool needed[LK_MAX_INSTRUCTIONS] = {0};
    for (int i = program->length - 1; i >= 0; i--) {
        const lk_instruction *in = &code[i];
        if (in->action == LK_STORE && marked[in->operand])
            code[in->arguments[0]] = (lk_instruction){.action = LK_LOAD,
                                                      .dtype = lk_dtypes[in->dtype].compute_type,
                                                      .operand = in->operand};
        else
            needed[i] |= lk_writes_operand(in);
        for (int a = 0; needed[i] && a < in->argument_count; a++)
            needed[in->arguments[a]] = true;
    }
    int length = 0, moved_to[LK_MAX_INSTRUCTIONS];
    for (int i = 0; i < program->length; i++) {
        if (!needed[i])
            continue;
        lk_instruction *in = &code[moved_to[i] = length++];
        *in = code[i];
        for (int a = 0; a < in->argument_count; a++)
            in->arguments[a] = moved_to[in->arguments[a]];
        if (in->action == LK_LOAD || lk_writes_operand(in))
            refs[in->operand] = scheduled->refs[in->operand];
    }
    program->code = code;
    program->length = length;
    scheduled->refs = refs;
    return LK_OK;
}
