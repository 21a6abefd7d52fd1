/* Planning, from the inside: uses.c finds the nodes that must run; fuse.c puts them in order, and
 * the element-wise ones in groups; recompute.c trades memory traffic for arithmetic; kernels.c
 * turns the result into kernels, with program.c writing those of groups; rematerialize.c repeats
 * some of them to save memory; epilogue.c joins programs to matmuls; arena.c finds room for them.
 */
#ifndef LK_CORE_PLAN_SCHEDULE_H
#define LK_CORE_PLAN_SCHEDULE_H

#include "core/device/device.h"

/* An operand lies `offset` elements into the memory of the node `storage`, and `advance` more for
 * each step of a loop. An index has no storage. */
typedef struct lk_operand_ref {
    lk_value storage;
    int64_t offset, advance;
} lk_operand_ref;

typedef struct lk_scheduled_kernel {
    lk_kernel kernel;
    lk_operand_ref *refs; /* one for each operand */
    int64_t workspace_offset;
    const lk_loop *loop; /* that repeats it, together with its neighbours of the same loop */
} lk_scheduled_kernel;

/* What planning has found out about one node. */
typedef struct lk_node_info {
    bool read;        /* by a node that runs */
    bool kept;        /* read outside its loop, so that each step needs memory of its own */
    int uses;         /* by kernels to come, and by none in its own group */
    int last_user;    /* its id */
    bool assigned_to; /* an input or a variable that the graph writes */
    bool exchanged;
    struct lk_group *group; /* that computes and stores it */
    void *address;          /* where it lives, if not in the arena */
    lk_value moved_to;      /* the part of a variable that it is computed into */
    lk_operand_ref bound_to;

    lk_value shares;         /* the node whose memory it overwrites */
    int first_use, last_use; /* kernels, counted from 1; 0 for a node that is never in memory */
    int64_t offset;          /* in the arena */
} lk_node_info;

/* What a group runs over. */
typedef struct lk_domain {
    lk_shape shape;
    lk_axes axes;     /* that it accumulates over */
    lk_axes row_axes; /* that it combines, if it goes by rows */
} lk_domain;

/* Nodes that will run as one program. They have its shape or, by rows, one element for each row. */
typedef struct lk_group {
    lk_value members[LK_MAX_FUSED];
    int count;
    lk_domain domain;
    bool open; /* to further members */
} lk_group;

/* A group, or a node that has a kernel of its own. */
typedef struct lk_item {
    lk_group *group;
    lk_value node;
    const lk_loop *loop;
} lk_item;

typedef struct lk_schedule {
    const lk_graph *graph;
    const lk_backend *backend;
    lk_region *region; /* the plan's, for what kernels point to */
    lk_region scratch;
    bool unfused;
    lk_node_info *node_infos;
    lk_item *items;
    int item_count;
    lk_scheduled_kernel *kernels;
    int kernel_count;
    const lk_loop *loop; /* that new items and kernels belong to */
} lk_schedule;

/* Finds out which nodes must run, and what reads each. */
void lk_schedule_uses(lk_schedule *s);
bool lk_is_live(const lk_schedule *s, lk_value node);

lk_status lk_schedule_fuse(lk_schedule *s);
void lk_schedule_recompute(lk_schedule *s);
lk_status lk_schedule_kernels(lk_schedule *s);

/* Afterwards `graph` and `node_infos` also have the clones that the repeated kernels write. */
lk_status lk_schedule_rematerialize(lk_schedule *s);

/* Carries out the kernels of lk_bind, and removes them. */
lk_status lk_schedule_bindings(lk_schedule *s);

lk_status lk_schedule_epilogues(lk_schedule *s);

lk_domain lk_domain_of(const lk_schedule *s, lk_value node);

/* Widens `domain` to cover `other` too, unless one program cannot. */
bool lk_domain_join(const lk_schedule *s, lk_domain *domain, const lk_domain *other);

/* Whether a program over the domain that computes x's base has each element of `x` at hand. */
bool lk_domain_shows(const lk_domain *domain, lk_value x);

/* Appends a kernel; its operands and refs are copied. */
lk_status lk_schedule_add(lk_schedule *s, lk_kernel kernel, const lk_operand_ref *refs);

/* Each appends one program, or nothing if there is nothing to write. */
lk_status lk_schedule_group(lk_schedule *s, const lk_group *group);
lk_status lk_schedule_copy(lk_schedule *s, lk_value from, lk_value to);
lk_status lk_schedule_fill(lk_schedule *s, lk_value node, double value);

/* Lets a program load the marked operands, which it stored, and drops what only those needed. The
 * operands that fall idle stay, without storage, since a GPU's launch depends on them. */
lk_status lk_schedule_reload(lk_schedule *s, lk_scheduled_kernel *scheduled, const bool *marked);

/* Sets each node's lifetime, and lets programs write over what they are the last to read. */
void lk_schedule_lifetimes(lk_schedule *s);

/* Sets the offsets of nodes and workspaces. */
lk_status lk_schedule_place(lk_schedule *s, int64_t *arena_bytes);

static inline lk_node_info *lk_node_info_of(const lk_schedule *s, lk_value node)
{
    return &s->node_infos[node->id];
}

static inline bool lk_in_arena(const lk_schedule *s, lk_value storage)
{
    return storage && storage->op != LK_OP_INPUT && storage->op != LK_OP_TABLE &&
           !lk_node_info_of(s, storage)->address;
}

/* Whether the node lives and dies within each step of a loop. */
static inline bool lk_is_loop_local(const lk_schedule *s, lk_value storage)
{
    return storage->loop && !lk_node_info_of(s, storage)->kept;
}

/* The end of the kernels that are repeated together with the one at `index`. */
static inline int lk_repeated_until(const lk_schedule *s, int index)
{
    const lk_loop *loop = s->kernels[index].loop;
    while (++index < s->kernel_count && loop && s->kernels[index].loop == loop)
        continue;
    return index;
}

static inline lk_operand_ref lk_operand_ref_of(lk_value x)
{
    return (lk_operand_ref){x->base, x->offset, x->advance};
}

/* Whether a view shows each element of its base in the base's own position. */
static inline bool lk_is_whole(lk_value x)
{
    return lk_is_contiguous(x) && lk_shape_equal(&x->shape, &x->base->shape);
}

/* The inputs that a node reads: all but the destination of an assignment. */
static inline int lk_read_count(lk_value node)
{
    return node->op == LK_OP_ASSIGN ? 1 : node->input_count;
}

static inline int lk_member_index(const lk_group *group, lk_value node)
{
    for (int m = 0; m < group->count; m++)
        if (group->members[m] == node)
            return m;
    return -1;
}

/* Whether later members can use the value of this one. */
static inline bool lk_is_at_hand(const lk_domain *domain, lk_value member)
{
    return member->op == LK_OP_MAP ||
           (member->op == LK_OP_REDUCE && member->axes == domain->row_axes);
}

static inline bool lk_is_stored_by(const lk_schedule *s, const lk_group *group, lk_value member)
{
    return lk_node_info_of(s, member)->group == group && lk_node_info_of(s, member)->uses > 0;
}

lk_tensor lk_tensor_of(lk_value x);

#endif
