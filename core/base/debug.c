#include "core/base/debug.h"

#include "core/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const switches[] = {
    "unfused",  "poison",       "collectives",   "two_nodes",    "no_threads",
    "no_flock", "interpreted",  "strict",        "no_graphs",    "in_order",
    "no_flash", "no_cudnn",     "no_cublas",     "no_ptx",       "no_cache",
    "no_nccl",  "no_self_test", "external_data", "emulated_amx", "emulated_avx512_bf16"};

/* Moves `*rest` past its next word. Returns false at the end. */
static bool next_word(const char **rest, lk_text *word)
{
    if (!*rest)
        return false;
    *rest += strspn(*rest, ", ");
    int length = (int)strcspn(*rest, ", ");
    snprintf(word->text, sizeof word->text, "%.*s", length, *rest);
    *rest += length;
    return length > 0;
}

bool lk_debugging(const char *name)
{
    lk_text word;
    for (const char *rest = getenv("LOCKSTEP_DEBUG"); next_word(&rest, &word);)
        if (strcmp(word.text, name) == 0)
            return true;
    return false;
}

lk_status lk_check_debug_switches(void)
{
    lk_text word;
    for (const char *rest = getenv("LOCKSTEP_DEBUG"); next_word(&rest, &word);) {
        lk_suggestion suggestion = {.word = word.text};
        for (int i = 0; i < LK_COUNT(switches); i++)
            lk_suggestion_offer(&suggestion, switches[i]);
        if (strcmp(suggestion.nearest.text, word.text) != 0)
            return lk_fail(LK_INVALID, "LOCKSTEP_DEBUG has no switch '%s'; %s", word.text,
                           lk_suggestion_hint(&suggestion).text);
    }
    return LK_OK;
}
