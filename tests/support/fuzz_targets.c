#include "tests/support/fuzz_targets.h"

#include "dist/api/trainer.h"
#include "dist/data/file_loader.h"
#include "dist/train/state_checkpoint.h"
#include "io/job/yaml.h"
#include "io/run/run_directory.h"
#include "io/weights/safetensors.h"
#include "nn/builder/create.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char job_seed[] =
    "data: {train: {x: a, y: b}, validation: 0.1}\n"
    "blocks: {pair: {args: {n: 2}, layers: [{type: conv1d, channels: $n, kernel: 3, padding: "
    "same}, batch_norm]}}\n"
    "layers: [{type: pair, repeat: 2, activation: relu}, &l {type: lstm, units: 4}, *l,\n"
    "  {type: attention, heads: 2}, global_pool, {type: dense, units: 3, constraint: unit_norm}]\n"
    "losses: [{type: cross_entropy, target: y}]\n"
    "metrics: [accuracy, {type: roc_auc, thresholds: 9}]\n"
    "train: {batch_size: 4, epochs: 1, optimizer: {type: lamb, betas: [0.5, 0.9]}, schedule: "
    "cosine}\n";
static const char formula_seed[] =
    "n, c = x.shape  # one example\n"
    "h = einsum('ti,...ij->tj', pad(x[::-1], [[1, 2], [0, 0]], mode='wrap'), w @ w.T)\n"
    "e = scatter(take(h, y % 3 + arange(4)), [0, -1, 2, 2], n, 'max') ** 2 // 1.5e-1\n"
    "stack([grad(cumsum(e, 0), x), where(~(x > 0) & (x != 1), normal([n, c]), var(x, 1)[:, "
    "None])])";
static const char source_seed[] =
    "/x\", rows: \"1:\", columns: [0, -1], window: 2, stride: 1, subtract: 1";
static const char progress_seed[sizeof(lk_progress)];
static const char idx_seed[] = "\0\0\x08\x02\0\0\0\x04\0\0\0\x03"
                               "123456789012";
static const char npy_seed[] =
    "\x93NUMPY\x01\0\x3c\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n\n"
    "123456789012";
static const char csv_seed[] = "a;\"b \"\"c\"\"\";kind\r\n1;2,5e1;cat\r\n-3;;dog\r\n";

static const char safetensors_seed[] =
    "\x8a\0\0\0\0\0\0\0{\"__metadata__\":{\"k\":\"\\u00e9\"},"
    "\"a\":{\"dtype\":\"F16\",\"shape\":[2,1],\"data_offsets\":[0,4]},"
    "\"b\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[4,8]}}"
    "12345678";

static void put_file(const char *path, const char *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static lk_status import(const char *format, const char *bytes, size_t size)
{
    const char *source = "input";
    put_file(source, bytes, size);
    unlink("data.h5");
    return lk_import(&(lk_import_options){format, {&source, 1}, .to = "data.h5:/x"});
}

static lk_status parse_idx(const char *bytes, size_t size)
{
    return import("idx", bytes, size);
}

static lk_status parse_npy(const char *bytes, size_t size)
{
    return import("npy", bytes, size);
}

static lk_status parse_csv(const char *bytes, size_t size)
{
    return import("csv", bytes, size);
}

static lk_status read_safetensor(lk_safetensors *file, const lk_safetensor *stored)
{
    double *values = lk_region_alloc(&file->region, stored->elements, sizeof *values);
    lk_tensor array = {values, LK_F64, .shape = stored->shape};
    lk_contiguous_strides(&array.shape, array.strides);
    return values ? lk_safetensors_read(file, stored, &array) : LK_NO_MEMORY;
}

static lk_status parse_safetensors(const char *bytes, size_t size)
{
    lk_safetensors file;
    put_file("input", bytes, size);
    lk_status status = lk_safetensors_open("input", &file);
    for (int i = 0; status == LK_OK && i < file.count; i++)
        if (lk_safetensors_find(&file, file.tensors[i].name))
            status = read_safetensor(&file, &file.tensors[i]);
    lk_safetensors_close(&file);
    return status;
}

/* As far as the model, and without its files. `formula` is optional, for the first layer. */
static lk_status make_model(const char *bytes, size_t size, const char *formula)
{
    const lk_field fields[] = {{"x", LK_SHAPE(6, 2)}, {"y", LK_SCALAR}};
    lk_scoped_region region = {0};
    lk_tree *tree = NULL;
    lk_model *model = NULL;
    LK_TRY(lk_yaml_parse(&region, bytes, size, "job", false, &tree));
    if (formula)
        lk_tree_get(lk_tree_get(tree, "layers")->first, "formula")->text = formula;
    LK_TRY(lk_settings_read(&region, tree, &(lk_settings){0}));
    LK_TRY(lk_model_create(tree, fields, LK_COUNT(fields), &model));
    lk_model_free(model);
    return LK_OK;
}

static lk_status parse_job(const char *bytes, size_t size)
{
    return make_model(bytes, size, NULL);
}

static lk_status parse_formula(const char *bytes, size_t size)
{
    static const char job[] =
        "data: {train: {x: a, y: b}}\nlayers: [{formula: x, parameters: {w: {shape: [2, 3]}}}]\n"
        "losses: [mean]\ntrain: {batch_size: 2, epochs: 1, optimizer: sgd, lint: false}\n";
    lk_scoped_region region = {0};
    const char *formula = lk_region_format(&region, "%.*s", (int)size, bytes);
    return formula ? make_model(job, sizeof job - 1, formula) : LK_NO_MEMORY;
}

/* The bytes come after the file's name, so they reach no other file. */
static lk_status open_trainer(const char *source, size_t size, lk_trainer **t)
{
    static const char job[] =
        "data: {train: {x: a}}\nlayers: [flatten, {type: dense, units: 1}]\n"
        "losses: [mean]\ntrain: {batch_size: 2, epochs: 3, optimizer: adam}\n";
    static lk_world *world;
    char text[1024];
    const char *setting = text;
    snprintf(text, sizeof text, "data.train.x={source: \"data.h5:%.*s}", (int)size, source);
    if (!world)
        LK_TRY(lk_world_alone(&world));
    if (access("data.h5", F_OK) != 0)
        LK_TRY(parse_idx(idx_seed, sizeof idx_seed - 1));
    return lk_trainer_from_text(world, &(lk_resources){"cpu", 1}, job, &setting, 1, t);
}

static lk_status parse_source(const char *bytes, size_t size)
{
    lk_trainer *t = NULL;
    lk_status status = open_trainer(bytes, size, &t);
    if (status == LK_OK)
        status = lk_loader_start(t->splits.train);
    if (status == LK_OK)
        status = lk_loader_read(t->splits.train, &(lk_sampler){0},
                                t->splits.train->data.examples - 1, 1);
    lk_trainer_free(t);
    return status;
}

static lk_status run_to(lk_trainer *t, int64_t step)
{
    unlink("run/latest.h5");
    return lk_trainer_run(t, &(lk_run_options){"run", .stop = true, .stop_at_step = step});
}

static void forget_checkpoints(void)
{
    lk_path path;
    lk_saved_steps saved = {0};
    if (lk_run_directory_list("run", &saved) != LK_OK)
        abort();
    LK_EACH (step, saved.steps, saved.count)
        if (lk_run_directory_checkpoint("run", *step, &path) != LK_OK || unlink(path.text) != 0)
            abort();
    free(saved.steps);
}

/* The bytes flip bits of a checkpoint's progress, under a checksum that matches. */
static lk_status continue_altered(lk_trainer *t, const char *bytes, size_t size)
{
    forget_checkpoints();
    LK_TRY(run_to(t, 1));
    for (size_t i = 0; i < size && i < sizeof t->state.progress; i++)
        ((char *)&t->state.progress)[i] ^= bytes[i];
    lk_checkpoint_writer *writer = NULL;
    lk_status status =
        lk_state_save(&t->state, &t->job, "run/checkpoints/step-00000001.h5", &writer);
    LK_TRY(lk_checkpoint_finish(writer, status));
    return run_to(t, 3);
}

static lk_status parse_checkpoint(const char *bytes, size_t size)
{
    lk_trainer *t = NULL;
    LK_TRY(open_trainer("/x\"", 3, &t));
    lk_status status = continue_altered(t, bytes, size);
    lk_trainer_free(t);
    return status;
}

const fuzz_target fuzz_targets[] = {
    {"job", parse_job, job_seed, sizeof job_seed - 1},
    {"formula", parse_formula, formula_seed, sizeof formula_seed - 1},
    {"source", parse_source, source_seed, sizeof source_seed - 1},
    {"checkpoint", parse_checkpoint, progress_seed, sizeof progress_seed},
    {"idx", parse_idx, idx_seed, sizeof idx_seed - 1},
    {"npy", parse_npy, npy_seed, sizeof npy_seed - 1},
    {"csv", parse_csv, csv_seed, sizeof csv_seed - 1},
    {"safetensors", parse_safetensors, safetensors_seed, sizeof safetensors_seed - 1},
    {0},
};
