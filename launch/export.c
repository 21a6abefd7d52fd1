/* lockstep export: the file's extension chooses the format. */
#include "launch/session.h"
#include "launch/table.h"
#include "lockstep/onnx.h"
#include "lockstep/weights.h"

#include <string.h>
#include <strings.h>

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static lk_status refuse(const char *path, const char *reason)
{
    return lk_set_error(LK_INVALID, cell_of("cannot export to %.300s: %s", path, reason).text);
}

lk_status export_model(session *s)
{
    const char *path = flag_value(&s->args, OUTPUT);
    const lk_names *layers = &s->args.flags[LAYER];
    bool is_onnx = has_extension(path, ".onnx");
    if (!is_onnx && !has_extension(path, ".safetensors"))
        return refuse(path, "its name must end in .onnx or .safetensors");
    if (!is_onnx && layers->count > 0)
        return refuse(path,
                      "safetensors holds parameters and no outputs, so --layer is only for ONNX");
    const char *checkpoint = s->args.operands.items[0];
    return is_onnx
               ? lk_checkpoint_export_onnx(s->world, checkpoint, layers->items, layers->count, path)
               : lk_checkpoint_export_safetensors(s->world, &s->resources, checkpoint, path);
}
