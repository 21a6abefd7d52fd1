#include "io/dataset/time_span.h"

#include "core/base/memory.h"
#include "core/base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

typedef enum calendar {
    STANDARD,
    GREGORIAN,
    JULIAN,
    DAYS_360,
    DAYS_365,
    DAYS_366,
    MONTHS
} calendar;

/* A value v is the time origin + v * scale, in seconds, or in months under MONTHS. */
typedef struct time_axis {
    calendar calendar;
    double origin, scale;
} time_axis;

static bool find_calendar(const char *name, calendar *found)
{
    static const struct {
        const char *name;
        calendar calendar;
    } names[] = {{"", STANDARD},          {"standard", STANDARD},
                 {"gregorian", STANDARD}, {"proleptic_gregorian", GREGORIAN},
                 {"julian", JULIAN},      {"360_day", DAYS_360},
                 {"365_day", DAYS_365},   {"noleap", DAYS_365},
                 {"366_day", DAYS_366},   {"all_leap", DAYS_366}};
    for (int i = 0; i < LK_COUNT(names); i++)
        if (strcasecmp(name, names[i].name) == 0) {
            *found = names[i].calendar;
            return true;
        }
    return false;
}

/* Years are counted from March, so that a leap day ends one. The real calendars share day 0. */
static int count_days(calendar c, int year, int month, int day)
{
    if (c == DAYS_360)
        return 360 * year + 30 * month + day;
    if (c == STANDARD)
        c = 10000 * year + 100 * month + day < 15821015 ? JULIAN : GREGORIAN;
    int years = year + 400 - (month < 3),
        days = 365 * years + (153 * ((month + 9) % 12) + 2) / 5 + day;
    switch (c) {
    case GREGORIAN: return days + years / 4 - years / 100 + years / 400;
    case JULIAN: return days + years / 4 - 5;
    case DAYS_366: return days + years;
    default: return days;
    }
}

/* "T12:30:15.5 -6:00" and any shorter form, as seconds after midnight UTC. */
static double parse_clock(const char *text)
{
    int hour = 0, minute = 0, second = 0, zone_hour = 0, zone_minute = 0;
    const char *zone = strpbrk(text, "+-"), *point = strchr(text, '.');
    text += strspn(text, "T ");
    if (text != zone)
        sscanf(text, "%2d:%2d:%2d", &hour, &minute, &second);
    if (zone)
        sscanf(zone + 1, strchr(zone, ':') ? "%2d:%2d" : "%2d%2d", &zone_hour, &zone_minute);
    char digits[16] = "";
    double fraction = 0;
    if (point && sscanf(point, "%15[.0-9]", digits) == 1)
        lk_parse_real(digits, &fraction);
    int offset = (60 * zone_hour + zone_minute) * (zone && *zone == '-' ? -1 : 1);
    return 60 * (60 * hour + minute - offset) + second + fraction;
}

static bool parse_axis(const lk_time_span *span, time_axis *axis)
{
    static const struct {
        const char *name;
        double scale;
    } units[] = {
        {"nanoseconds", 1e-9}, {"microseconds", 1e-6}, {"milliseconds", 1e-3}, {"seconds", 1},
        {"secs", 1},           {"minutes", 60},        {"mins", 60},           {"hours", 3600},
        {"hrs", 3600},         {"days", 86400},        {"weeks", 604800},      {"months", 1},
        {"years", 12}};
    char unit[16];
    int year = 0, month = 0, day = 0, end = 0, found = -1;
    if (sscanf(span->units, "%15s since %4d-%2d-%2d%n", unit, &year, &month, &day, &end) != 4 ||
        year < 0 || !find_calendar(span->calendar, &axis->calendar))
        return false;
    for (int i = 0; i < LK_COUNT(units); i++) /* it may be singular, or one letter */
        if (strncasecmp(unit, units[i].name, strlen(unit)) == 0 &&
            (strlen(unit) + 1 >= strlen(units[i].name) || (!unit[1] && strchr("shd", *unit))))
            found = i;
    if (found < 0)
        return false;
    axis->scale = units[found].scale;
    axis->origin =
        86400.0 * count_days(axis->calendar, year, month, day) + parse_clock(span->units + end);
    if (axis->calendar <= JULIAN)
        axis->calendar = STANDARD;
    if (found >= LK_COUNT(units) - 2)
        *axis = (time_axis){MONTHS, 12 * year + month + day / 31.0, axis->scale};
    return true;
}

bool lk_time_span_convert(lk_time_span *span, const lk_time_span *other)
{
    time_axis from, to;
    if (!span->units || !other->units)
        return false;
    if (!parse_axis(span, &from) || !parse_axis(other, &to) || from.calendar != to.calendar)
        return strcmp(span->units, other->units) == 0;
    double shift = (from.origin - to.origin) / to.scale, ratio = from.scale / to.scale;
    *span = (lk_time_span){other->units, other->calendar, shift + span->first * ratio,
                           shift + span->last * ratio};
    return true;
}

double lk_time_span_unit(const lk_time_span *span)
{
    time_axis axis;
    return parse_axis(span, &axis) && axis.calendar != MONTHS ? axis.scale : 0;
}

/* In seconds. Months are counted from January of the year 0. */
static double start_of_month(calendar c, int month)
{
    return 86400.0 * count_days(c, month / 12, month % 12 + 1, 1);
}

double lk_time_span_add_months(const lk_time_span *span, int months)
{
    time_axis axis;
    calendar c = STANDARD;
    if (!parse_axis(span, &axis) || axis.calendar == MONTHS || !find_calendar(span->calendar, &c))
        return NAN;
    double before = axis.origin + span->first * axis.scale,
           last = axis.origin + span->last * axis.scale;
    int month = 1;
    for (int step = 1 << 16; step > 0; step /= 2)
        month += start_of_month(c, month + step) <= last ? step : 0;
    double start = start_of_month(c, month), end = start_of_month(c, month + 1);
    double earlier = start_of_month(c, month - 1), later = start_of_month(c, month + months),
           later_end = start_of_month(c, month + months + 1), time = NAN;
    if (fabs(2 * last - start - end) + fabs(2 * before - earlier - start) < 1)
        time = (later + later_end) / 2;
    else if (fabs((last - start) - (before - earlier)) < 1 && last - start < 28 * 86400.0)
        time = later + last - start;
    else if (fabs((end - last) - (start - before)) < 1)
        time = later_end - (end - last);
    return (time - axis.origin) / axis.scale;
}
