#include "nn/formula/evaluate.h"

#include "nn/formula/lexer.h"

#include <stdio.h>

typedef struct interpreter {
    lk_evaluation *e;
    const lk_parsed_formula *formula;
    lk_term *variables, *stack;
    int height;
} interpreter;

lk_term lk_differentiable(lk_evaluation *e, lk_term x)
{
    x = lk_for_each_example(e, lk_rounded(e, x, LK_KIND_REAL));
    x.source = x.node = lk_alias(e->g, x.node);
    return x;
}

/* Adds the function and its arguments to a new error. */
static void blame_call(const lk_code *code, const lk_term *arguments)
{
    char given[LK_MAX_ARGUMENTS * sizeof(lk_text)] = "";
    int count = code->function == &lk_subscript ? 1 : code->given_count;
    for (int i = 0, used = 0; i < count; i++)
        used += snprintf(given + used, sizeof given - used, "%s%.300s",
                         i == 0          ? ""
                         : i + 1 < count ? ", "
                                         : " and ",
                         lk_term_text(arguments[i]).text);
    lk_set_message("%s%s%s: %s", code->function->name, count ? " of " : "", given,
                   lk_error_message());
}

static lk_term call(interpreter *m, const lk_code *code)
{
    lk_term arguments[LK_MAX_ARGUMENTS];
    const lk_term *pushed = &m->stack[m->height -= code->argument_count];
    for (int i = 0; i < code->argument_count; i++)
        arguments[i] = pushed[code->order[i]];
    lk_term y = code->function->build(m->e, code->function, arguments);
    lk_shape example = {0};
    for (int axis = 1; y.type == LK_TERM_ARRAY && axis <= lk_rank_of(y); axis++)
        lk_append_axis(m->e, &example, lk_dim(y.node, axis));
    if (m->e->g->status == LK_INVALID)
        blame_call(code, pushed);
    return y;
}

static lk_term gather(interpreter *m, lk_term list)
{
    lk_term *items = lk_graph_alloc(m->e->g, list.count, sizeof *items);
    m->height -= list.count;
    for (int i = 0; items && i < list.count; i++)
        items[i] = m->stack[m->height + i];
    list.items = items;
    return list;
}

static void spread(interpreter *m, const lk_code *code)
{
    lk_term x = m->stack[--m->height];
    int count = code->term.count;
    bool is_array = x.type == LK_TERM_ARRAY && lk_rank_of(x) > 0;
    if ((is_array ? lk_dim(x.node, 1) : lk_is_sequence(x) ? x.count : 0) != count)
        lk_graph_fail(m->e->g, "%s does not have %d items", lk_term_text(x).text, count);
    while (!lk_has_failed(m->e) && count-- > 0)
        m->stack[m->height++] =
            lk_subscript.build(m->e, &lk_subscript, (lk_term[]){x, lk_whole_number(count)});
}

static void store(interpreter *m, int variable)
{
    lk_term x = m->stack[--m->height];
    bool is_new = m->formula->variables[variable].differentiated && !x.source;
    m->variables[variable] = is_new ? lk_differentiable(m->e, x) : x;
}

static void execute(interpreter *m, const lk_code *code)
{
    lk_term result = code->term;
    switch (code->opcode) {
    case LK_CODE_NOTHING: return;
    case LK_CODE_SPREAD: spread(m, code); return;
    case LK_CODE_STORE: store(m, code->variable); return;
    case LK_CODE_PUSH: break;
    case LK_CODE_GATHER: result = gather(m, code->term); break;
    case LK_CODE_LOAD: result = m->variables[code->variable]; break;
    case LK_CODE_CALL: result = call(m, code); break;
    }
    m->stack[m->height++] = result;
}

lk_term lk_formula_evaluate(lk_evaluation *e, const lk_parsed_formula *formula, lk_term *variables)
{
    interpreter m = {e, formula, variables,
                     .stack = lk_graph_alloc(e->g, formula->length, sizeof(lk_term))};
    lk_term y = lk_array(LK_KIND_REAL, false, LK_NONE);
    for (int i = 0; i < formula->length && !lk_has_failed(e); i++) {
        execute(&m, &formula->code[i]);
        if (i + 1 == formula->length && !lk_has_failed(e)) {
            y = lk_as_array(e, m.stack[0]);
            if (lk_example_size(y.node) == 0)
                lk_graph_fail(e->g, "the output %s is empty", lk_example_text(y.node).text);
        }
        if (e->g->status == LK_INVALID)
            lk_point_at(formula->text, formula->code[i].at);
    }
    return y;
}
