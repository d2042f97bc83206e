/* The loops of a contraction. `contraction.h` includes them once for each instruction set. */

#define LANES ((int)(sizeof(Vector) / sizeof(float)))
#define SPLAT(number) ((number) - (Vector){0}) /* in every lane */

/* A block of the result that stays in registers: `rows` positions, by `vectors` of `lanes` outputs each. */
TARGET INLINE void SET(block)(const Contraction *c, const float *x, const float *w, float *y, const int64_t *starts,
                              const int rows, const int vectors, int lanes, int accumulate, Ahead *ahead) {
    const int64_t outputs = c->outputs, depth = c->depth, y_row = c->groups * outputs;
    Vector sums[MOST_ROWS][2];
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors; v++)
            sums[r][v] = accumulate ? SET(load)(y + r * y_row + v * LANES, lanes) : (Vector){0};
    for (int64_t tap = 0; tap < c->tap_count; tap++) {
        const float *weights = w + tap * c->inputs * y_row, *from[MOST_ROWS];
        for (int r = 0; r < rows; r++) from[r] = x + starts[r] + c->taps[tap];
        const int operand = ahead->count - 1;
        const char *next = operand < 0 ? (const char *)x : ahead->next[operand];
        const int64_t left = operand < 0 ? 0 : ahead->end[operand] - next;
        const int64_t step = left >= depth * CACHE_LINE ? CACHE_LINE : (uint32_t)(left + depth - 1) / (uint32_t)depth;
        for (int64_t i = 0; i < depth; i++, weights += outputs, next += step) {
            __builtin_prefetch(next);
            for (int v = 0; v < vectors; v++) {
                const Vector factors = SET(load)(weights + v * LANES, lanes);
                for (int r = 0; r < rows; r++) sums[r][v] = MULTIPLY_ADD(SPLAT(from[r][i]), factors, sums[r][v]);
            }
        }
        if (operand >= 0) ahead->count -= (ahead->next[operand] = next) >= ahead->end[operand];
    }
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors; v++) SET(store)(y + r * y_row + v * LANES, sums[r][v], lanes);
}

/* The same for a single position, whose inputs are dealt to several sums. */
TARGET INLINE void SET(row)(const Contraction *c, const float *x, const float *w, float *y, int lanes, int accumulate) {
    const int64_t outputs = c->outputs, depth = c->depth;
    Vector sums[CHAINS] = {accumulate ? SET(load)(y, lanes) : (Vector){0}};
    for (int64_t tap = 0; tap < c->tap_count; tap++) {
        const float *weights = w + tap * c->inputs * c->groups * outputs, *from = x + c->starts[0] + c->taps[tap];
        int64_t i = 0;
        for (; i + CHAINS <= depth; i += CHAINS)
            for (int k = 0; k < CHAINS; k++)
                sums[k] = MULTIPLY_ADD(SPLAT(from[i + k]), SET(load)(weights + (i + k) * outputs, lanes), sums[k]);
        for (; i < depth; i++) sums[0] = MULTIPLY_ADD(SPLAT(from[i]), SET(load)(weights + i * outputs, lanes), sums[0]);
    }
    SET(store)(y, (sums[0] + sums[1]) + (sums[2] + sums[3]), lanes);
}

/* Some outputs at every position, in blocks of nearly equal height. */
TARGET INLINE void SET(column)(const Contraction *c, const float *x, const float *w, float *y, const int vectors,
                               int lanes, int accumulate, Ahead *ahead) {
    const int most_rows = vectors == 1 ? MOST_ROWS : WIDE_ROWS;
    const int64_t blocks = (c->positions - 1) / most_rows + 1, least = c->positions / blocks;
    for (int64_t block = 0, p = 0, rows; block < blocks; block++, p += rows) {
        float *to = y + p * c->groups * c->outputs;
        switch (rows = least + (block < c->positions % blocks)) { /* a constant count lets the compiler unroll */
#define ROWS(n) case n: if (n <= most_rows) SET(block)(c, x, w, to, c->starts + p, n, vectors, lanes, accumulate, ahead); break;
            ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6) ROWS(7) ROWS(8)
#undef ROWS
        }
    }
}

/* One output in each group: weights and activations then lie alike, so inputs and groups fill the lanes. */
TARGET INLINE void SET(dot_products)(const Contraction *c, const float *x, const float *w, float *y, int accumulate) {
    const int64_t groups = c->groups, inputs = c->inputs, depth = c->depth, last = c->positions - 1;
    const int64_t most = depth == inputs && inputs < LANES ? LANES / inputs : 1; /* groups in a vector */
    const int terms = depth < LANES ? depth : LANES;
    for (int64_t g = 0; g < groups; g += most) {
        const int64_t together = groups - g < most ? groups - g : most, length = together * depth;
        for (int64_t p = 0; p <= last; p += CHAINS) {
            const float *from[CHAINS];
            Vector sums[CHAINS] = {0};
            for (int r = 0; r < CHAINS; r++) from[r] = x + c->starts[p + r < last ? p + r : last] + g * inputs;
            for (int64_t tap = 0; tap < c->tap_count; tap++)
                for (int64_t i = 0; i < length; i += LANES) {
                    const int lanes = length - i < LANES ? length - i : LANES;
                    const Vector factors = SET(load)(w + (tap * groups + g) * inputs + i, lanes);
                    for (int r = 0; r < CHAINS; r++)
                        sums[r] = MULTIPLY_ADD(SET(load)(from[r] + c->taps[tap] + i, lanes), factors, sums[r]);
                }
            if (inputs == 1 && !accumulate) {
                for (int r = 0; r < CHAINS; r++)
                    if (p + r <= last) SET(store)(y + (p + r) * groups + g, sums[r], together);
                continue;
            }
            float products[CHAINS][LANES];
            for (int r = 0; r < CHAINS; r++) *(Vector *)products[r] = sums[r];
            for (int own = 0; own < together; own++) {
                float totals[CHAINS] = {0};
                for (int lane = 0; lane < terms; lane++)
                    for (int r = 0; r < CHAINS; r++) totals[r] += products[r][own * terms + lane];
                for (int r = 0; r < CHAINS; r++) {
                    float *to = y + (p + r) * groups + g + own;
                    if (p + r <= last) *to = accumulate ? *to + totals[r] : totals[r];
                }
            }
        }
    }
}

TARGET static void SET(contract)(const Contraction *c, const float *x, const float *w, float *y, int accumulate, Ahead *ahead) {
    if (c->outputs == 1) {
        SET(dot_products)(c, x, w, y, accumulate);
        return;
    }
    for (int64_t g = 0; g < c->groups; g++, x += c->inputs, w += c->inputs * c->outputs, y += c->outputs) {
        int64_t o = 0;
        for (; c->positions == 1 && o < c->outputs; o += LANES)
            SET(row)(c, x, w + o, y + o, c->outputs - o < LANES ? c->outputs - o : LANES, accumulate);
        for (; o + 2 * LANES <= c->outputs; o += 2 * LANES) SET(column)(c, x, w + o, y + o, 2, LANES, accumulate, ahead);
        for (; o + LANES <= c->outputs; o += LANES) SET(column)(c, x, w + o, y + o, 1, LANES, accumulate, ahead);
        if (o < c->outputs) SET(column)(c, x, w + o, y + o, 1, c->outputs - o, accumulate, ahead);
    }
}

#undef LANES
#undef SPLAT
#undef SET
#undef TARGET
#undef Vector
#undef WIDE_ROWS
#undef MULTIPLY_ADD
