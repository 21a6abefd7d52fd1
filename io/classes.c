#include "io/classes.h"

#include "core/options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct lk_renumbering {
    int set;          /* among the table's */
    int64_t *numbers; /* the table's, for each of the shard's */
    int64_t count;
} renumbering;

typedef struct listing {
    lk_region *region;
    lk_class_names *found;
    int count;
} listing;

/* Names go into a job, which is UTF-8, and a folder's name need not be. */
static herr_t read_attribute(hid_t dataset, const char *name, const H5A_info_t *info, void *context)
{
    static const char prefix[] = "classes of ";
    listing *l = context;
    bool is_of_column = strncmp(name, prefix, strlen(prefix)) == 0;
    (void)info;
    if (!is_of_column && strcmp(name, "classes") != 0)
        return 0;
    lk_words words = lk_hdf5_read_words(l->region, dataset, name);
    if (words.count == 0)
        return 0;
    LK_EACH (word, words.items, words.count)
        if (!(*word = lk_as_utf8(l->region, *word)))
            return 1;
    const char *column = is_of_column ? lk_as_utf8(l->region, name + strlen(prefix)) : NULL;
    l->found = lk_region_grow(l->region, l->found, l->count, sizeof *l->found);
    if (!l->found || (is_of_column && !column))
        return 1;
    l->found[l->count++] = (lk_class_names){column, {words.items, (int)words.count}};
    return 0;
}

lk_status lk_classes_read(lk_region *region, hid_t dataset, lk_class_names **found, int *count)
{
    listing l = {.region = region};
    if (H5Aiterate2(dataset, H5_INDEX_NAME, H5_ITER_INC, NULL, read_attribute, &l) > 0)
        return LK_NO_MEMORY;
    *found = l.found;
    *count = l.count;
    return LK_OK;
}

/* The list that the key `classes` has for a column, or for all of them. */
static const lk_tree *listed_for(const lk_data_table *t, const char *column)
{
    const lk_tree *classes = lk_tree_get(t->spec, "classes");
    return classes && classes->kind == LK_TREE_MAP ? lk_tree_get(classes, column ? column : "")
                                                   : classes;
}

static lk_status find_set(lk_data_table *t, int64_t place, const char *column, int *index)
{
    for (*index = 0; *index < t->class_set_count; ++*index)
        if (t->class_sets[*index].place == place)
            return LK_OK;
    const lk_tree *listed = listed_for(t, column);
    if (!listed && lk_tree_get(t->spec, "classes"))
        return lk_fail(LK_INVALID,
                       "has classes%s%s%s, but the job's `classes` has no list for them",
                       column ? " in its column '" : "", column ? column : "", column ? "'" : "");
    lk_class_set set = {place, .column = lk_region_format(&t->region, "%s", column ? column : "")};
    LK_EACH_CHILD (name, listed)
        LK_TRY(lk_words_add(&t->region, &set.names, name->text));
    set.allowed = listed ? listed->count : INT64_MAX;
    lk_class_set *sets = lk_region_grow(&t->region, t->class_sets, *index, sizeof set);
    if (!sets || !set.column)
        return LK_NO_MEMORY;
    t->class_sets = sets;
    sets[t->class_set_count++] = set;
    return LK_OK;
}

typedef struct numbered {
    const char *name;
    int64_t *number;
} numbered;

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const numbered *)a)->name, ((const numbered *)b)->name);
}

/* Finds each name's place in `all`, at whose end the new ones go. */
static lk_status number_names(lk_region *region, lk_words *all, lk_names names, int64_t *numbers)
{
    numbered *sorted = lk_alloc(names.count, sizeof *sorted);
    if (!sorted)
        return LK_NO_MEMORY;
    for (int i = 0; i < names.count; i++) {
        sorted[i] = (numbered){names.items[i], &numbers[i]};
        numbers[i] = -1;
    }
    qsort(sorted, names.count, sizeof *sorted, compare_names);
    for (int64_t i = 0; i < all->count; i++) {
        const numbered *found = bsearch(&(numbered){.name = all->items[i]}, sorted, names.count,
                                        sizeof *sorted, compare_names);
        if (found)
            *found->number = i;
    }
    free(sorted);
    for (int i = 0; i < names.count; i++)
        if (numbers[i] < 0) {
            numbers[i] = all->count;
            LK_TRY(lk_words_add(region, all, names.items[i]));
        }
    return LK_OK;
}

static lk_status match_names(lk_data_table *t, lk_shard *s, int64_t place,
                             const lk_class_names *own)
{
    renumbering r = {.numbers = lk_region_alloc(&t->region, own->names.count, sizeof *r.numbers),
                     .count = own->names.count};
    LK_TRY(r.numbers ? find_set(t, place, own->column, &r.set) : LK_NO_MEMORY);
    lk_class_set *set = &t->class_sets[r.set];
    set->shards++;
    LK_TRY(number_names(&t->region, &set->names, own->names, r.numbers));
    bool agrees = r.count <= set->allowed;
    for (int64_t i = 0; i < r.count; i++)
        agrees &= r.numbers[i] == i;
    if (agrees)
        return LK_OK;
    renumbering *all = lk_region_grow(&t->region, s->renumberings, s->renumbering_count, sizeof r);
    if (!all)
        return LK_NO_MEMORY;
    s->renumberings = all;
    all[s->renumbering_count++] = r;
    return LK_OK;
}

/* A column of 1, 2 and 3 may have been imported once as classes, and once as numbers. */
static lk_status check_plain_column(const lk_data_table *t, const char *column)
{
    int64_t place = 0;
    LK_EACH_CHILD (name, listed_for(t, column)) {
        double number = strcasecmp(name->text, "true") == 0;
        bool is_number = number != 0 || strcasecmp(name->text, "false") == 0 ||
                         lk_parse_real(name->text, &number);
        if (is_number && number != (double)place)
            return lk_fail(LK_INVALID,
                           "has numbers in its column '%s', where the job has classes such as "
                           "'%s'; import it with --label %s",
                           column, name->text, lk_shell_word(column).text);
        place++;
    }
    return LK_OK;
}

static const lk_class_names *find_column(const lk_class_names *found, int count, const char *column)
{
    LK_EACH (own, found, count)
        if (column && own->column ? strcmp(own->column, column) == 0 : column == own->column)
            return own;
    return NULL;
}

static lk_status match_all(lk_data_table *t, lk_shard *s, const lk_words *columns,
                           const lk_class_names *found, int count)
{
    const lk_class_names *own = find_column(found, count, NULL);
    const lk_shape *stored = &s->array.shape;
    bool names_an_axis =
        own && stored->rank > 1 && stored->dims[stored->rank - 1] == own->names.count;
    if (own && !names_an_axis) /* as it does of logits, and of one-hot rows */
        return match_names(t, s, LK_ALL_COLUMNS, own);
    if (s->shape.rank < 2 || s->row_axis == s->array.shape.rank - 1 || !(count || columns->count))
        return LK_OK;
    for (int64_t place = 0; place < s->shape.dims[s->shape.rank - 1]; place++) {
        lk_text column = lk_shard_column_name(s, columns, place);
        own = find_column(found, count, column.text);
        LK_TRY(own ? match_names(t, s, place, own) : check_plain_column(t, column.text));
    }
    return LK_OK;
}

lk_status lk_classes_match(lk_data_table *t, lk_shard *s, hid_t dataset, const lk_words *columns)
{
    lk_region region = {0};
    lk_class_names *found = NULL;
    int count = 0;
    lk_status status = lk_classes_read(&region, dataset, &found, &count);
    status = status == LK_OK ? match_all(t, s, columns, found, count) : status;
    lk_region_free(&region);
    return status;
}

lk_status lk_classes_check_named(const lk_data_table *t, bool others_are_plain)
{
    int64_t shards = 0;
    LK_EACH (s, t->shards, t->shard_count)
        shards += s->shape.dims[0] > 0;
    LK_EACH (set, t->class_sets, lk_tree_get(t->spec, "classes") ? 0 : t->class_set_count)
        for (int64_t i = 0; (others_are_plain || set->shards < shards) && i < set->names.count; i++)
            if (strcmp(set->names.items[i], lk_real_text((double)i).text) != 0)
                return lk_fail(LK_INVALID,
                               "%s has named classes such as '%s', but %s only numbers. Import "
                               "them alike, or list the names in the order of those numbers, as "
                               "this source's `classes`",
                               t->name, set->names.items[i],
                               others_are_plain ? "the training data has"
                                                : "some of its pieces have");
    return LK_OK;
}

static lk_status refuse_class(const lk_shard *s, const lk_class_set *set, int64_t row,
                              int64_t number)
{
    lk_guess known = {.word = ""};
    for (int64_t i = 0; i < set->allowed; i++)
        lk_guess_offer(&known, set->names.items[i]);
    return lk_fail(LK_INVALID,
                   "%s: row %lld holds the class '%s', but the job knows only %s. Leave such rows "
                   "out, or train with a source whose `classes` lists it",
                   s->array.name, (long long)row, set->names.items[number], known.all.text);
}

static lk_status renumber(const lk_data_table *t, const lk_shard *s, const renumbering *r,
                          const lk_box *box, void *values)
{
    const lk_class_set *set = &t->class_sets[r->set];
    int64_t size = lk_shape_size(&box->shape), last = box->shape.rank - 1;
    int64_t first = set->place == LK_ALL_COLUMNS ? 0 : set->place - box->start[last];
    int64_t step = set->place == LK_ALL_COLUMNS ? 1 : box->shape.dims[last];
    for (int64_t i = first; first >= 0 && first < step && i < size; i += step) {
        double own = lk_read_element(values, t->dtype, i) + t->subtract;
        if (own != floor(own) || own < 0 || own >= (double)r->count)
            continue; /* it is missing, or is to be ignored */
        int64_t number = r->numbers[(int64_t)own];
        int64_t row = box->start[0] + i / (size / box->shape.dims[0]) - s->kept.start[0];
        if (number >= set->allowed && row >= 0 && row < s->kept.shape.dims[0])
            return refuse_class(s, set, s->kept.start[0] + row, number);
        double value = (double)number - t->subtract;
        if (t->dtype == LK_F64)
            ((double *)values)[i] = value;
        else if (t->dtype == LK_F32)
            ((float *)values)[i] = (float)value;
        else
            lk_write_integer(values, t->dtype, i, (int64_t)value);
    }
    return LK_OK;
}

lk_status lk_classes_renumber(const lk_data_table *t, const lk_shard *s, const lk_box *box,
                              void *values)
{
    LK_EACH (r, s->renumberings, s->renumbering_count)
        LK_TRY(renumber(t, s, r, box, values));
    return LK_OK;
}
