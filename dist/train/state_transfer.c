#include "dist/train/state_transfer.h"

#include "core/plan/plan.h"
#include "dist/comm/watchdog.h"

typedef enum request_kind {
    END,
    GET,
    PUT,
    RESET_OPTIMIZER,
    RESTART,
    DRAW_AND_RESTART
} request_kind;

typedef struct state_request {
    request_kind kind;
    int array, parameter;
} state_request;

/* A rank whose device fails goes on with the messages, and all hear of it at the end. */
typedef struct state_transfer {
    lk_train_state *state;
    state_request request;
    char *host; /* on rank 0 */
    lk_status status;
} state_transfer;

static bool is_moment(int array)
{
    return array >= LK_STATE_MOMENT && array < LK_STATE_AVERAGE;
}

static char *buffer_of(const lk_train_state *s, int array)
{
    if (array >= LK_STATE_HISTORY)
        return (char *)s->buffers.history +
               lk_layout_bytes(&s->layout, (array - LK_STATE_HISTORY) * s->layout.trained_size);
    if (is_moment(array))
        return s->buffers.moments[array - LK_STATE_MOMENT];
    return array == LK_STATE_AVERAGE ? s->buffers.average : s->buffers.parameters;
}

static void upload(state_transfer *t, int array, int64_t offset, const void *host, int64_t bytes)
{
    const lk_train_state *s = t->state;
    if (t->status == LK_OK && !(array == LK_STATE_VALUE && s->buffers.only_reads))
        t->status = lk_device_upload(s->runtime->device, buffer_of(s, array) + offset, host, bytes);
}

static void download(state_transfer *t, int array, int64_t offset, void *host, int64_t bytes)
{
    const lk_train_state *s = t->state;
    if (t->status == LK_OK)
        t->status =
            lk_device_download(s->runtime->device, host, buffer_of(s, array) + offset, bytes);
}

/* Moves bytes that lie together on `holder`, which may be every rank. */
static lk_status move_chunk(state_transfer *t, int holder, int64_t offset, char *host,
                            int64_t bytes)
{
    const lk_train_state *s = t->state;
    const lk_runtime *rt = s->runtime;
    int array = t->request.array;
    if (t->request.kind == GET) {
        holder = holder == LK_EVERY_RANK ? 0 : holder;
        if (holder == rt->rank)
            download(t, array, offset, host, bytes);
        return holder == rt->rank || rt->is_root
                   ? lk_world_send_to_root(rt->world, holder, host, bytes)
                   : LK_OK;
    }
    LK_TRY(lk_world_broadcast(rt->world, host, bytes));
    if (holder != rt->rank && holder != LK_EVERY_RANK)
        return LK_OK;
    upload(t, array, offset, host, bytes);
    if (array == LK_STATE_VALUE && s->buffers.average &&
        s->model->parameters[t->request.parameter].role == LK_TRAINED)
        upload(t, LK_STATE_AVERAGE, offset, host, bytes);
    return LK_OK;
}

static lk_status move_array(state_transfer *t)
{
    const lk_train_state *s = t->state;
    const lk_parameter *p = &s->model->parameters[t->request.parameter];
    int64_t width = lk_layout_bytes(&s->layout, 1);
    int64_t size = lk_shape_size(&p->shape) * lk_dtypes[p->dtype].size;
    for (int64_t done = 0, bytes = 0; done < size; done += bytes) {
        lk_location at = lk_layout_locate(&s->layout, p, done / width, is_moment(t->request.array));
        bytes = lk_imin(lk_imin(at.size * width, size - done), LK_STAGING_BYTES);
        LK_TRY(move_chunk(t, at.rank, at.offset * width,
                          s->runtime->is_root ? t->host + done : s->staging, bytes));
    }
    return LK_OK;
}

typedef void state_graph(lk_graph *, const lk_buffer_layout *, const lk_train_buffers *);

static void run_graph(state_transfer *t, state_graph *build)
{
    const lk_train_state *s = t->state;
    lk_graph g = {0};
    if (t->status != LK_OK)
        return;
    build(&g, &s->layout, &s->buffers);
    t->status = lk_graph_run_once(s->runtime->device, &g);
}

/* What all ranks hold is drawn by rank 0 alone, as other processors may round otherwise. */
static lk_status draw_parameters(state_transfer *t)
{
    const lk_train_state *s = t->state;
    const lk_buffer_layout *l = &s->layout;
    if (s->runtime->is_root || l->shards_parameters)
        run_graph(t, lk_build_init);
    int64_t end = l->ranks > 1 ? lk_state_parameter_bytes(s) : 0;
    for (int64_t at = lk_layout_bytes(l, l->replicated_offset); at < end; at += LK_STAGING_BYTES) {
        int64_t bytes = lk_imin(LK_STAGING_BYTES, end - at);
        if (s->runtime->is_root)
            download(t, LK_STATE_VALUE, at, s->staging, bytes);
        LK_TRY(lk_world_broadcast(s->runtime->world, s->staging, bytes));
        if (!s->runtime->is_root)
            upload(t, LK_STATE_VALUE, at, s->staging, bytes);
    }
    return lk_world_agree(s->runtime->world, t->status); /* before a rank reads a shared copy */
}

static lk_status carry_out(state_transfer *t)
{
    const lk_train_state *s = t->state;
    request_kind kind = t->request.kind;
    if (kind == GET || kind == PUT)
        LK_TRY(move_array(t));
    if (kind == DRAW_AND_RESTART)
        LK_TRY(draw_parameters(t));
    if ((kind == RESTART || kind == DRAW_AND_RESTART) && s->buffers.average && t->status == LK_OK)
        t->status = s->runtime->device->backend->copy(
            s->runtime->device, s->buffers.average, s->buffers.parameters,
            lk_layout_bytes(&s->layout, lk_layout_average_size(&s->layout)));
    if (kind != GET && kind != PUT)
        run_graph(t, lk_build_optimizer_reset);
    lk_world_beat(s->runtime->world);
    return lk_world_agree(s->runtime->world, t->status);
}

static lk_status ask(lk_train_state *s, state_request request, void *host)
{
    LK_TRY(lk_world_broadcast(s->runtime->world, &request, sizeof request));
    return request.kind == END ? LK_OK : carry_out(&(state_transfer){s, request, .host = host});
}

lk_status lk_state_get(lk_train_state *s, int array, const lk_parameter *p, void *host)
{
    return ask(s, (state_request){GET, array, (int)(p - s->model->parameters)}, host);
}

lk_status lk_state_put(lk_train_state *s, int array, const lk_parameter *p, const void *host)
{
    return ask(s, (state_request){PUT, array, (int)(p - s->model->parameters)}, (void *)host);
}

lk_status lk_state_reset_optimizer(lk_train_state *s)
{
    return ask(s, (state_request){.kind = RESET_OPTIMIZER}, NULL);
}

lk_status lk_state_initialize(lk_train_state *s)
{
    if (!s->is_edited)
        lk_state_set_needs_init(s, true);
    return ask(s, (state_request){.kind = s->is_edited ? RESTART : DRAW_AND_RESTART}, NULL);
}

/* A request that fails does so on rank 0 too, which decides what follows. */
static lk_status serve_requests(lk_train_state *s)
{
    for (;;) {
        state_request request;
        LK_TRY(lk_world_broadcast(s->runtime->world, &request, sizeof request));
        if (request.kind == END)
            return LK_OK;
        lk_status status = carry_out(&(state_transfer){s, .request = request});
        if (lk_world_has_left(s->runtime->world))
            return status;
    }
}

lk_status lk_state_serve(lk_train_state *s, lk_status status)
{
    if (status != LK_OK && lk_world_has_left(s->runtime->world))
        return status;
    LK_TRY(s->runtime->is_root ? ask(s, (state_request){.kind = END}, NULL) : serve_requests(s));
    return lk_world_agree(s->runtime->world, status);
}

lk_status lk_state_serve_loading(lk_train_state *s, lk_status status)
{
    const lk_runtime *rt = s->runtime;
    LK_TRY(lk_state_serve(s, status));
    LK_TRY(lk_world_broadcast(rt->world, &s->progress, sizeof s->progress));
    LK_TRY(lk_world_broadcast(rt->world, s->needs_init, s->model->parameter_count));
    s->has_gradient = false;
    s->multiplied_pairs = 0;
    status = lk_device_upload(rt->device, &s->buffers.scalars->updates,
                              &(double){(double)s->progress.updates}, sizeof(double));
    status = lk_world_agree(rt->world, status);
    s->has_values = status == LK_OK;
    return status;
}
