#include "io/import/csv.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { RAW_BYTES = 64 << 10, LONGEST_RECORD = 64 << 20, END = -1 };

struct lk_records {
    lk_stream stream;
    const char *encoding;
    iconv_t decoder;
    bool has_decoder;
    char delimiter;
    lk_status status; /* after a failure, the file seems to end */
    int64_t line;
    bool after_return;

    char raw[RAW_BYTES], text[RAW_BYTES];
    size_t raw_size, text_size, at;

    char *content; /* of a record's cells, each with a zero at its end */
    int64_t size, room;
    const char **cells;
    int64_t cell_count, cell_room;
};

static lk_status read_raw(lk_records *r)
{
    int64_t got = 0;
    LK_TRY(
        lk_stream_read(&r->stream, r->raw + r->raw_size, (int64_t)(RAW_BYTES - r->raw_size), &got));
    r->raw_size += got;
    return LK_OK;
}

static lk_status refuse_encoding(const lk_records *r)
{
    return lk_fail(LK_INVALID,
                   "%s:%" PRId64 ": column %" PRId64
                   " is not text in %s; name the file's encoding, "
                   "as in --encoding windows-1252 or --encoding UTF-16",
                   r->stream.name, r->line, r->cell_count + 1, r->encoding);
}

/* What comes before a bad byte is handed out first, so that the byte's line is known. */
static lk_status decode_more(lk_records *r)
{
    LK_TRY(read_raw(r));
    char *from = r->raw, *to = r->text;
    size_t room = sizeof r->text;
    iconv(r->decoder, &from, &r->raw_size, &to, &room);
    memmove(r->raw, from, r->raw_size);
    r->text_size = to - r->text;
    r->at = 0;
    return r->text_size == 0 && r->raw_size > 0 ? refuse_encoding(r) : LK_OK;
}

/* Any line end comes as '\n'. */
static int next_byte(lk_records *r)
{
    if (r->at == r->text_size && r->status == LK_OK)
        r->status = decode_more(r);
    if (r->at == r->text_size || r->status != LK_OK)
        return END;
    int byte = (unsigned char)r->text[r->at++];
    bool ends_line_again = byte == '\n' && r->after_return;
    r->after_return = byte == '\r';
    if (byte == '\0')
        r->status = refuse_encoding(r);
    if (ends_line_again || byte == '\0')
        return next_byte(r);
    r->line += byte == '\r' || byte == '\n';
    return byte == '\r' ? '\n' : byte;
}

static void keep(lk_records *r, int byte)
{
    if (r->size == r->room && r->status == LK_OK) {
        char *larger = r->room < LONGEST_RECORD ? realloc(r->content, 2 * r->room + 256) : NULL;
        r->content = larger ? larger : r->content;
        r->room += larger ? r->room + 256 : 0;
        if (!larger)
            r->status =
                lk_fail(LK_INVALID, "%s:%" PRId64 ": a row is too long; is a quote left open?",
                        r->stream.name, r->line);
    }
    if (r->size < r->room)
        r->content[r->size++] = (char)byte;
}

static int read_quoted(lk_records *r)
{
    int64_t line = r->line;
    for (int byte = next_byte(r); byte != END; byte = next_byte(r)) {
        if (byte == '"' && (byte = next_byte(r)) != '"')
            return byte;
        keep(r, byte);
    }
    if (r->status == LK_OK)
        r->status = lk_fail(
            LK_INVALID, "%s:%" PRId64 ": the quote that opens column %" PRId64 " is never closed",
            r->stream.name, line, r->cell_count + 1);
    return END;
}

static bool is_blank(const lk_records *r, int byte)
{
    return byte == ' ' || (byte == '\t' && r->delimiter != '\t');
}

/* Returns the byte that ends the cell. */
static int read_cell(lk_records *r, int byte)
{
    while (is_blank(r, byte))
        byte = next_byte(r);
    if (byte == '"')
        byte = read_quoted(r);
    for (; byte != END && byte != '\n' && byte != r->delimiter &&
           !(r->delimiter == ' ' && byte == '\t');
         byte = next_byte(r))
        keep(r, byte);
    keep(r, '\0');
    r->cell_count++;
    return byte;
}

static char *trim(char *text, char *end)
{
    static const char no_break_space[] = "\xc2\xa0", byte_order_mark[] = "\xef\xbb\xbf";
    text += strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    while (*text == ' ' || strncmp(text, no_break_space, 2) == 0)
        text += *text == ' ' ? 1 : 2;
    while (end > text && (strchr(" \t\x1a", end[-1]) ||
                          (end - text > 1 && strncmp(end - 2, no_break_space, 2) == 0)))
        end -= end[-1] == no_break_space[1] ? 2 : 1;
    *end = '\0';
    return text;
}

/* Returns whether any cell has content. */
static bool cut_cells(lk_records *r, lk_record *record)
{
    bool has_content = false;
    if (r->cell_count > r->cell_room) {
        free(r->cells);
        r->cells = lk_alloc(r->cell_room = r->cell_count, sizeof *r->cells);
        r->status = r->cells ? r->status : LK_NO_MEMORY;
    }
    char *text = r->content;
    for (int64_t i = 0; r->status == LK_OK && i < r->cell_count; i++) {
        char *end = text + strlen(text);
        has_content |= *(r->cells[i] = trim(text, end));
        text = end + 1;
    }
    record->cells = (lk_names){r->cells, has_content ? (int)r->cell_count : 0};
    return has_content;
}

lk_status lk_records_next(lk_records *r, lk_record *record)
{
    int byte = 0;
    int64_t width = 0, alike = 0;
    do {
        r->size = r->cell_count = 0;
        record->line = r->line;
        byte = next_byte(r);
        record->is_comment = byte == '#';
        record->starts_quoted = byte == '"';
        for (byte = read_cell(r, byte); byte != END && byte != '\n';)
            byte = read_cell(r, next_byte(r));
        alike = r->cell_count == width ? alike + 1 : 0;
        width = r->cell_count;
    } while (!cut_cells(r, record) && byte != END);
    record->empty_before = alike;
    return r->status;
}

lk_status lk_records_open(const char *path, const char *encoding, char delimiter,
                          lk_records **records)
{
    lk_records *r = *records = lk_alloc(1, sizeof *r);
    if (!r)
        return LK_NO_MEMORY;
    r->delimiter = delimiter;
    r->line = 1;
    LK_TRY(lk_stream_open_file(path, &r->stream));
    LK_TRY(read_raw(r));
    if (memcmp(r->raw, "PK\x03\x04", 4) == 0 || memcmp(r->raw, "\xd0\xcf\x11\xe0", 4) == 0)
        return lk_fail(LK_INVALID, "%s is a workbook or a zip archive; save its table as CSV",
                       path);
    if (memcmp(r->raw, "\xef\xbb\xbf", 3) == 0)
        memmove(r->raw, r->raw + 3, r->raw_size -= 3);
    r->encoding = encoding ? encoding : "UTF-8";
    r->decoder = iconv_open("UTF-8", r->encoding);
    r->has_decoder = (intptr_t)r->decoder != -1;
    return r->has_decoder
               ? LK_OK
               : lk_fail(LK_INVALID, "the encoding '%s' is unknown; `iconv -l` lists them",
                         r->encoding);
}

void lk_records_close(lk_records *const *records)
{
    lk_records *r = *records;
    if (!r)
        return;
    if (r->has_decoder)
        iconv_close(r->decoder);
    lk_stream_close(&r->stream);
    free(r->content);
    free(r->cells);
    free(r);
}

const lk_stream *lk_records_stream(const lk_records *r)
{
    return &r->stream;
}
