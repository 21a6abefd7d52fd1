#include "core/cuda/flash.h"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cmath>
#include <cstdio>
#include <stdexcept>

namespace fe = cudnn_frontend;
void *fe::cudnn_dlhandle = nullptr;

struct lk_flash {
    cudnnHandle_t handle;
    fe::graph::Graph forward, backward;
};

namespace
{

enum Id : int64_t { Q = 1, K, V, Y, STATISTICS, DY, DQ, DK, DV };
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(fe::error_t result)
{
    if (result.is_bad())
        throw std::runtime_error(result.get_message());
}

/* cuDNN counts axes as [batch, heads, time, width]. */
fe::graph::Tensor_attributes &describe(fe::graph::Tensor_attributes &x, const lk_flash_form &f,
                                       Id id)
{
    int64_t time = id == K || id == V || id == DK || id == DV ? f.keys : f.queries;
    int64_t width = id == Q || id == K || id == DQ || id == DK ? f.key_width : f.value_width;
    x.set_uid(id);
    if (id == STATISTICS)
        return x.set_dim({f.batch, f.heads, time, 1})
            .set_stride({f.heads * time, time, 1, 1})
            .set_data_type(fe::DataType_t::FLOAT);
    int64_t step = f.heads * width * (f.packed != 0 && id != Y && id != DY ? 3 : 1);
    return x.set_dim({f.batch, f.heads, time, width}).set_stride({time * step, width, step, 1});
}

Tensor input(fe::graph::Graph &graph, const lk_flash_form &f, Id id)
{
    fe::graph::Tensor_attributes x;
    return graph.tensor(describe(x, f, id));
}

void output(const Tensor &x, const lk_flash_form &f, Id id)
{
    describe(x->set_output(true), f, id);
}

void add_forward(fe::graph::Graph &g, const lk_flash_form &f, float scale)
{
    auto options = fe::graph::SDPA_attributes()
                       .set_generate_stats(true)
                       .set_causal_mask(f.causal != 0)
                       .set_attn_scale(scale);
    auto [y, statistics] = g.sdpa(input(g, f, Q), input(g, f, K), input(g, f, V), options);
    output(y, f, Y);
    output(statistics, f, STATISTICS);
}

void add_backward(fe::graph::Graph &g, const lk_flash_form &f, float scale)
{
    auto options = fe::graph::SDPA_backward_attributes()
                       .set_causal_mask(f.causal != 0)
                       .set_attn_scale(scale)
                       .set_deterministic_algorithm(true);
    auto [dq, dk, dv] =
        g.sdpa_backward(input(g, f, Q), input(g, f, K), input(g, f, V), input(g, f, Y),
                        input(g, f, DY), input(g, f, STATISTICS), options);
    output(dq, f, DQ);
    output(dk, f, DK);
    output(dv, f, DV);
}

/* No exception may reach C. */
template <class Work> bool attempt(char *reason, Work work)
{
    try {
        work();
        return true;
    } catch (const std::exception &error) {
        std::snprintf(reason, LK_FLASH_REASON_SIZE, "%s", error.what());
        return false;
    }
}

} // namespace

lk_flash *lk_flash_create(void *library, cudnnHandle_t handle, int architecture,
                          const lk_flash_form *form, char *reason)
{
    std::unique_ptr<lk_flash> flash;
    fe::cudnn_dlhandle = library;
    bool built = attempt(reason, [&] {
        flash = std::make_unique<lk_flash>();
        flash->handle = handle;
        for (fe::graph::Graph *g : {&flash->forward, &flash->backward}) {
            g->set_io_data_type(form->is_bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
                .set_intermediate_data_type(fe::DataType_t::FLOAT)
                .set_compute_data_type(fe::DataType_t::FLOAT)
                .set_sm_version(architecture);
            (g == &flash->forward ? add_forward
                                  : add_backward)(*g, *form, 1 / std::sqrt(float(form->key_width)));
            check(g->validate());
            check(g->build_operation_graph(handle));
        }
        for (fe::graph::Graph *g : {&flash->forward, &flash->backward}) {
            check(g->create_execution_plans({fe::HeurMode_t::A}));
            check(g->check_support());
            check(g->build_plans());
        }
    });
    return built ? flash.release() : nullptr;
}

void lk_flash_free(lk_flash *flash)
{
    delete flash;
}

int64_t lk_flash_workspace_bytes(const lk_flash *flash, bool backward)
{
    return (backward ? flash->backward : flash->forward).get_workspace_size();
}

bool lk_flash_run(lk_flash *flash, bool backward, const lk_flash_tensors *t, void *workspace,
                  char *reason)
{
    return attempt(reason, [&] {
        std::unordered_map<int64_t, void *> pointers = {
            {Q, t->q}, {K, t->k}, {V, t->v}, {Y, t->y}, {STATISTICS, t->statistics}};
        if (backward)
            pointers.insert({{DY, t->dy}, {DQ, t->dq}, {DK, t->dk}, {DV, t->dv}});
        check((backward ? flash->backward : flash->forward)
                  .execute(flash->handle, pointers, workspace));
    });
}
