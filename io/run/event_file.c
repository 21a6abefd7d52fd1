/* A file is a series of records: a length, its checksum, an Event, and that one's checksum. */
#include "io/run/event_file.h"

#include "core/base/clock.h"
#include "io/fs/protobuf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The fields of TensorBoard's messages, and the values of two of its enums. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SESSION_STATUS = 1, STATUS_START = 1 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SCALAR = 2, VALUE_TENSOR = 8, VALUE_METADATA = 9 };
enum { METADATA_PLUGIN = 1, PLUGIN_NAME = 1 };
enum { TENSOR_TYPE = 1, TENSOR_SHAPE = 2, TENSOR_STRINGS = 8, TYPE_STRING = 7 };
enum { SHAPE_DIM = 2, DIM_SIZE = 1 };

enum { STEP_OFFSET = 1 + sizeof(double) + 1 }; /* in an event of ours: two keys, and the time */

/* TensorBoard reads files in the order of their names, so these count launches. The clocks of two
 * nodes might disagree. */
static const char name_prefix[] = "events.out.tfevents.", name_suffix[] = ".lockstep";
enum { NAME_DIGITS = 8 };

/* CRC-32C, masked as TensorBoard wants it. */
static uint32_t checksum(const void *bytes, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1) * 0x82f63b78;
    }
    return (~crc >> 15 | ~crc << 17) + 0xa282ead8;
}

static void put_checked(FILE *stream, const void *bytes, size_t size)
{
    fwrite(bytes, 1, size, stream);
    fwrite(&(uint32_t){checksum(bytes, size)}, sizeof(uint32_t), 1, stream);
}

static bool get_checked(FILE *stream, void *bytes, size_t size)
{
    uint32_t stored = 0;
    return fread(bytes, 1, size, stream) == size && fread(&stored, sizeof stored, 1, stream) == 1 &&
           stored == checksum(bytes, size);
}

static lk_proto begin_event(int64_t step)
{
    lk_proto event = {0};
    lk_proto_double(&event, EVENT_TIME, lk_seconds_on(CLOCK_REALTIME));
    lk_proto_integer(&event, EVENT_STEP, step);
    return event;
}

static lk_status end_event(FILE *stream, lk_proto *event)
{
    lk_status status = event->status;
    if (status == LK_OK) {
        put_checked(stream, &(uint64_t){event->size}, sizeof(uint64_t));
        put_checked(stream, event->bytes, event->size);
    }
    lk_proto_free(event);
    return status;
}

/* Tagged SPLIT/NAME, and then the suffix. */
static size_t begin_value(lk_proto *p, const char *split, const char *name, const char *suffix)
{
    size_t value = lk_proto_begin(p, SUMMARY_VALUE), tag = lk_proto_begin(p, VALUE_TAG);
    const char *parts[] = {split, "/", name, suffix};
    for (int i = 0; i < LK_COUNT(parts); i++)
        lk_proto_raw(p, parts[i], strlen(parts[i]));
    lk_proto_end(p, tag);
    return value;
}

static void put_scalar(lk_proto *p, const char *split, const char *name, const char *suffix,
                       double number)
{
    size_t value = begin_value(p, split, name, suffix);
    lk_proto_float(p, VALUE_SCALAR, (float)number);
    lk_proto_end(p, value);
}

/* TensorBoard shows a matrix of strings as a table. Nobody could read a large one there. */
static void put_table(lk_proto *p, const char *split, const lk_score *score)
{
    enum { MOST_CELLS = 100 * 100 };
    int64_t dims[] = {score->dims[0], score->dims[1] * (score->rank > 2 ? score->dims[2] : 1)};
    if (dims[0] * dims[1] > MOST_CELLS)
        return;
    size_t value = begin_value(p, split, score->name, score->suffix);
    size_t metadata = lk_proto_begin(p, VALUE_METADATA);
    size_t plugin = lk_proto_begin(p, METADATA_PLUGIN);
    lk_proto_text(p, PLUGIN_NAME, "text");
    lk_proto_end(p, plugin);
    lk_proto_end(p, metadata);

    size_t tensor = lk_proto_begin(p, VALUE_TENSOR), shape = lk_proto_begin(p, TENSOR_SHAPE);
    for (int axis = 0; axis < LK_COUNT(dims); axis++) {
        size_t dim = lk_proto_begin(p, SHAPE_DIM);
        lk_proto_integer(p, DIM_SIZE, dims[axis]);
        lk_proto_end(p, dim);
    }
    lk_proto_end(p, shape);
    lk_proto_integer(p, TENSOR_TYPE, TYPE_STRING);
    for (int64_t i = 0; i < dims[0] * dims[1]; i++)
        lk_proto_text(p, TENSOR_STRINGS, lk_real_text(score->array[i]).text);
    lk_proto_end(p, tensor);
    lk_proto_end(p, value);
}

static void put_score(lk_proto *p, const char *split, const lk_score *score)
{
    if (!score->array || *score->suffix)
        put_scalar(p, split, score->name, "", score->value);
    if (score->array && score->rank > 1)
        put_table(p, split, score);
    for (int64_t i = 0; score->array && score->rank == 1 && i < score->dims[0]; i++) {
        lk_text suffix = lk_text_format("%s/%" PRId64, score->suffix, i);
        put_scalar(p, split, score->name, suffix.text, score->array[i]);
    }
}

lk_status lk_event_file_write(FILE *stream, const char *split, int64_t step, const lk_score *values,
                              int count)
{
    lk_proto event = begin_event(step);
    size_t summary = lk_proto_begin(&event, EVENT_SUMMARY);
    for (int i = 0; i < count; i++)
        put_score(&event, split, &values[i]);
    lk_proto_end(&event, summary);
    return end_event(stream, &event);
}

/* The start of a session makes a TensorBoard that is watching forget the steps from there on. */
static lk_status write_opening(FILE *stream, int64_t next_step)
{
    lk_proto event = begin_event(0);
    lk_proto_text(&event, EVENT_VERSION, "brain.Event:2");
    LK_TRY(end_event(stream, &event));
    event = begin_event(next_step);
    size_t session = lk_proto_begin(&event, EVENT_SESSION);
    lk_proto_integer(&event, SESSION_STATUS, STATUS_START);
    lk_proto_end(&event, session);
    return end_event(stream, &event);
}

static bool is_covered(const char *event, size_t size, const lk_progress *progress)
{
    static const char validation[] = "validation/", train[] = "train/";
    int64_t step = lk_proto_read_integer(event + STEP_OFFSET, size - STEP_OFFSET);
    if (memmem(event, size, validation, strlen(validation)))
        return step <= progress->validated_step;
    return step <= progress->logged_step || !memmem(event, size, train, strlen(train));
}

/* The bytes of the whole records that the checkpoint covers. */
static lk_status measure_covered(FILE *stream, off_t length, const lk_progress *progress,
                                 off_t *covered)
{
    uint64_t size = 0;
    bool goes_on = true;
    while (goes_on && get_checked(stream, &size, sizeof size) && size > STEP_OFFSET &&
           size < (uint64_t)length) {
        char *event = lk_alloc(size, 1);
        if (!event)
            return LK_NO_MEMORY;
        goes_on = get_checked(stream, event, size) && is_covered(event, size, progress);
        *covered = goes_on ? ftello(stream) : *covered;
        free(event);
    }
    return LK_OK;
}

static lk_status cut_tail(const char *path, const lk_progress *progress)
{
    struct stat file;
    off_t kept = 0;
    lk_scoped_file *stream = stat(path, &file) == 0 ? fopen(path, "rbe") : NULL;
    if (!stream)
        return lk_file_error(LK_INVALID, "read", path);
    LK_TRY(measure_covered(stream, file.st_size, progress, &kept));
    if (ferror(stream) || (kept < file.st_size && truncate(path, kept) != 0))
        return lk_file_error(LK_FAILED, "write", path);
    return LK_OK;
}

/* 0 for any file but ours. */
static int64_t launch_in_name(const char *name)
{
    if (strncmp(name, name_prefix, strlen(name_prefix)) != 0)
        return 0;
    const char *digits = name + strlen(name_prefix);
    bool is_ours = strspn(digits, "0123456789") == NAME_DIGITS &&
                   strcmp(digits + NAME_DIGITS, name_suffix) == 0;
    return is_ours ? strtoll(digits, NULL, 10) : 0;
}

static lk_status path_of(const char *directory, int64_t launch, lk_path *path)
{
    return lk_path_format(path, "%s/%s%0*" PRId64 "%s", directory, name_prefix, NAME_DIGITS, launch,
                          name_suffix);
}

lk_status lk_event_file_open(const char *directory, const lk_progress *progress, lk_log_file *file)
{
    lk_scoped_region region = {0};
    lk_names names = {0};
    int64_t last_launch = 0;
    LK_TRY(lk_list_directory(&region, directory, &names));
    LK_EACH (name, names.items, names.count) {
        int64_t launch = launch_in_name(*name);
        if (launch == 0)
            continue;
        LK_TRY(path_of(directory, launch, &file->path));
        LK_TRY(cut_tail(file->path.text, progress));
        last_launch = lk_imax(last_launch, launch);
    }
    LK_TRY(path_of(directory, last_launch + 1, &file->path));
    file->stream = fopen(file->path.text, "wbxe");
    return file->stream ? write_opening(file->stream, progress->step + 1)
                        : lk_file_error(LK_INVALID, "write", file->path.text);
}
