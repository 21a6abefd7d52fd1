/* Prints JSON that is indented by its lines. What put() and line() print has " in place of '. */
#ifndef LK_TOOLS_JSON_H
#define LK_TOOLS_JSON_H

__attribute__((format(printf, 1, 2))) void put(const char *format, ...);
void put_string(const char *text);

/* Starts the next member or item on a line of its own. If it ends in an opening bracket, the lines
 * that follow lie within that, until end(). */
__attribute__((format(printf, 1, 2))) void line(const char *format, ...);
void end(const char *brackets);

#endif
