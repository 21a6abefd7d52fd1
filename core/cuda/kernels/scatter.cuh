/* Scatter-add without atomics, whose order would vary: a stable sort of the indices, and then a sum
 * over each segment of equal ones. No thread's work grows faster than the logarithm of their
 * number.
 */

/* A key is an index and then its position, so all keys differ. One out of range sorts last. */
inline void make_keys(i64 t, u64 *keys, const i64 *indices, lookup l)
{
    u64 row = indices[t] >= 0 && indices[t] < l.rows ? indices[t] : l.rows;
    keys[t] = row * l.indices + t;
}

inline i64 count_below(const u64 *sorted, i64 count, u64 key)
{
    i64 low = 0;
    while (low < count)
        if (i64 middle = (low + count) / 2; sorted[middle] < key)
            low = middle + 1;
        else
            count = middle;
    return low;
}

/* Merges sorted runs into longer ones: a key moves behind all that are smaller. */
inline void merge_runs(i64 t, u64 *to, const u64 *from, i64 run, i64 merged, lookup l)
{
    i64 first = t / merged * merged, end = smaller(first + merged, l.indices), rank = first;
    for (i64 start = first; start < end; start += run)
        rank += count_below(from + start, smaller(run, end - start), from[t]);
    to[rank] = from[t];
}

inline void find_segments(i64 t, i64 *starts, const u64 *keys, lookup l)
{
    starts[t] = count_below(keys, l.indices, (u64)t * l.indices);
}

/* A tree over the sorted rows. A node of `size`, a power of `fan`, is the sum of so many rows from
 * a multiple of that size on. Only the nodes that lie within one segment are computed.
 * With `maxima`, read maximum for sum. */
template <class T, class L, i64 fan, bool maxima> struct sum_tree {
    const T *rows;
    const u64 *keys;
    L *nodes;
    lookup l;

    L &node(i64 first, i64 size, i64 column) const
    {
        i64 index = first / size;
        for (i64 lower = fan; lower < size; lower *= fan)
            index += l.indices / lower;
        return nodes[index * l.width + column];
    }

    /* Of the rows from `first` up to `end`, by the largest nodes below the size `limit`. */
    L sum(i64 first, i64 end, i64 column, i64 limit) const
    {
        L total = maxima ? to<L>(real(0xFFF0000000000000)) : 0; /* minus infinity */
        for (i64 size = 1; first < end; first += size) {
            for (size = 1;
                 size * fan < limit && first % (size * fan) == 0 && first + size * fan <= end;)
                size *= fan;
            L term = size > 1 ? node(first, size, column)
                              : to<L>(rows[keys[first] % l.indices * l.width + column]);
            total = maxima ? larger(total, term) : (L)(wrapping(total) + term);
        }
        return total;
    }

    void fill_level(i64 t, i64 size) const
    {
        i64 first = t / l.width * size, column = t % l.width;
        if (keys[first] / l.indices == keys[first + size - 1] / l.indices)
            node(first, size, column) = sum(first, first + size, column, size);
    }

    void fill_table(i64 t, T *table, const i64 *starts) const
    {
        i64 row = t / l.width;
        table[t] = to<T>(sum(starts[row], starts[row + 1], t % l.width, l.indices + 1));
    }
};
