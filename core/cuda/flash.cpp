#include "core/cuda/flash.h"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <stdexcept>

namespace fe = cudnn_frontend;
void *fe::cudnn_dlhandle = nullptr;

struct lk_flash {
    cudnnHandle_t handle;
    fe::graph::Graph forward, backward;
};

namespace
{

using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(fe::error_t result)
{
    if (result.is_bad())
        throw std::runtime_error(result.get_message());
}

/* cuDNN counts axes as [batch, heads, time, width]. */
fe::graph::Tensor_attributes &describe(fe::graph::Tensor_attributes &x, const lk_flash_form &f,
                                       lk_flash_id id)
{
    int64_t time = id == LK_FLASH_K || id == LK_FLASH_V || id == LK_FLASH_DK || id == LK_FLASH_DV
                       ? f.keys
                       : f.queries;
    int64_t width = id == LK_FLASH_Q || id == LK_FLASH_K || id == LK_FLASH_DQ || id == LK_FLASH_DK
                        ? f.key_width
                        : f.value_width;
    x.set_uid(id);
    if (id == LK_FLASH_STATISTICS)
        return x.set_dim({f.batch, f.heads, time, 1})
            .set_stride({f.heads * time, time, 1, 1})
            .set_data_type(fe::DataType_t::FLOAT);
    int64_t step =
        f.heads * width * (f.packed != 0 && id != LK_FLASH_Y && id != LK_FLASH_DY ? 3 : 1);
    return x.set_dim({f.batch, f.heads, time, width}).set_stride({time * step, width, step, 1});
}

Tensor input(fe::graph::Graph &graph, const lk_flash_form &f, lk_flash_id id)
{
    fe::graph::Tensor_attributes x;
    return graph.tensor(describe(x, f, id));
}

void output(const Tensor &x, const lk_flash_form &f, lk_flash_id id)
{
    describe(x->set_output(true), f, id);
}

Tensor scale(fe::graph::Graph &graph, const lk_flash_form &f)
{
    return graph.tensor(
        fe::graph::Tensor_attributes(1 / std::sqrt(float(f.key_width))).set_uid(LK_FLASH_SCALE));
}

void add_forward(fe::graph::Graph &g, const lk_flash_form &f)
{
    auto options = fe::graph::SDPA_attributes()
                       .set_generate_stats(true)
                       .set_causal_mask(f.causal != 0)
                       .set_attn_scale(scale(g, f));
    auto [y, statistics] =
        g.sdpa(input(g, f, LK_FLASH_Q), input(g, f, LK_FLASH_K), input(g, f, LK_FLASH_V), options);
    output(y, f, LK_FLASH_Y);
    output(statistics, f, LK_FLASH_STATISTICS);
}

void add_backward(fe::graph::Graph &g, const lk_flash_form &f)
{
    auto options = fe::graph::SDPA_backward_attributes()
                       .set_causal_mask(f.causal != 0)
                       .set_attn_scale(scale(g, f))
                       .set_deterministic_algorithm(true);
    auto [dq, dk, dv] =
        g.sdpa_backward(input(g, f, LK_FLASH_Q), input(g, f, LK_FLASH_K), input(g, f, LK_FLASH_V),
                        input(g, f, LK_FLASH_Y), input(g, f, LK_FLASH_DY),
                        input(g, f, LK_FLASH_STATISTICS), options);
    output(dq, f, LK_FLASH_DQ);
    output(dk, f, LK_FLASH_DK);
    output(dv, f, LK_FLASH_DV);
}

/* No exception may reach C. */
template <class Work> bool attempt(char *reason, Work work)
{
    try {
        work();
        return true;
    } catch (const std::exception &error) {
        std::snprintf(reason, LK_FLASH_REASON_SIZE, "%.*s", int(std::strcspn(error.what(), "\n")),
                      error.what());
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
            (g == &flash->forward ? add_forward : add_backward)(*g, *form);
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
        std::unordered_map<int64_t, void *> pointers = {{LK_FLASH_Q, t->q},
                                                        {LK_FLASH_K, t->k},
                                                        {LK_FLASH_V, t->v},
                                                        {LK_FLASH_Y, t->y},
                                                        {LK_FLASH_STATISTICS, t->statistics}};
        if (backward)
            pointers.insert({{LK_FLASH_DY, t->dy},
                             {LK_FLASH_DQ, t->dq},
                             {LK_FLASH_DK, t->dk},
                             {LK_FLASH_DV, t->dv}});
        check((backward ? flash->backward : flash->forward)
                  .execute(flash->handle, pointers, workspace));
    });
}
