/* Scalar loops that do the same work as hp.simulate and hp.predict, as speed baselines. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static inline double uniform(uint64_t *state) { /* SplitMix64 */
    uint64_t x = (*state += 0x9E3779B97F4A7C15ULL);
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return (((x ^ (x >> 31)) >> 11) + 0.5) * 0x1p-53;
}

/* Chains with uniformly drawn rows, a learner with the uniform prior, and the 0-1 loss.
   out is (4, runs, marks): regret, TV and KL per round, and the log ratio, at each listed round. */
void study(int states, int order, int runs, int marks, int seed, const int64_t *times, double *out) {
    int contexts = (int)pow(states, order), cells = contexts * states;
    double *p = malloc(cells * sizeof *p), *log_p = malloc(cells * sizeof *log_p);
    int *counts = malloc(cells * sizeof *counts), *totals = malloc(contexts * sizeof *totals);
    int *oracle = malloc(contexts * sizeof *oracle), *successor = malloc(cells * sizeof *successor);
    for (int cell = 0; cell < cells; cell++) successor[cell] = cell % contexts;
    /* Every forecast is a ratio of whole numbers, so a table saves calling log in the inner loop. */
    int64_t most = times[marks - 1] + states;
    double *logs = malloc((most + 1) * sizeof *logs);
    for (int64_t n = 1; n <= most; n++) logs[n] = log(n);
    uint64_t random = seed;
    for (int run = 0; run < runs; run++) {
        for (int c = 0; c < contexts; c++) {
            double *row = p + c * states, sum = 0;
            oracle[c] = 0;
            for (int z = 0; z < states; z++) sum += row[z] = -log(uniform(&random));
            for (int z = 0; z < states; z++) {
                log_p[c * states + z] = log(row[z] /= sum);
                if (row[z] > row[oracle[c]]) oracle[c] = z;
            }
        }
        memset(counts, 0, cells * sizeof *counts);
        memset(totals, 0, contexts * sizeof *totals);
        double regret = 0, tv = 0, kl = 0, log_ratio = 0;
        int64_t t = 0;
        for (int mark = 0, c = 0; mark < marks; mark++) {
            for (; t < times[mark]; t++) {
                int base = c * states, outcome = 0, action = 0;
                double u = uniform(&random), below = 0, scale = 1.0 / (totals[c] + states);
                for (int z = 0; z < states - 1; z++) outcome += u >= (below += p[base + z]);
                double ratios[states];
                for (int z = 0; z < states; z++) {
                    double q = (counts[base + z] + 1) * scale;
                    ratios[z] = log_p[base + z] - logs[counts[base + z] + 1] + logs[totals[c] + states];
                    tv += 0.5 * fabs(p[base + z] - q);
                    kl += p[base + z] * ratios[z];
                    if (counts[base + z] > counts[base + action]) action = z;
                }
                log_ratio += ratios[outcome];
                regret += (action != outcome) - (oracle[c] != outcome);
                counts[base + outcome]++;
                totals[c]++;
                c = successor[base + outcome];
            }
            double values[4] = {regret / t, tv / t, kl / t, log_ratio};
            for (int k = 0; k < 4; k++) out[((int64_t)k * runs + run) * marks + mark] = values[k];
        }
    }
    free(p), free(log_p), free(counts), free(totals), free(oracle), free(successor), free(logs);
}

/* A chain with Dirichlet(1/2) rows, started on zeros: each round's forecast, score, action and 0-1 loss. */
void predict(int states, int order, int64_t rounds, const int64_t *y, double *probabilities,
             double *log_scores, int64_t *actions, double *losses) {
    int contexts = (int)pow(states, order);
    int *counts = calloc((size_t)contexts * states, sizeof *counts);
    for (int64_t t = 0, c = 0; t < rounds; t++) {
        int *row = counts + c * states, total = 0, action = 0;
        for (int z = 0; z < states; z++) {
            total += row[z];
            if (row[z] > row[action]) action = z;
        }
        double *q = probabilities + t * states, scale = 1.0 / (total + 0.5 * states);
        for (int z = 0; z < states; z++) q[z] = (row[z] + 0.5) * scale;
        log_scores[t] = log(q[y[t]]);
        actions[t] = action;
        losses[t] = action != y[t];
        row[y[t]]++;
        /* Dropping the oldest symbol is quicker than a remainder. */
        c = c * states + y[t] - (t < order ? 0 : y[t - order] * contexts);
    }
    free(counts);
}

/* A context tree with Dirichlet(1/2) rows, in one table with a row for every context: the forecast, score, action and
   0-1 loss of each round from `depth` on. A node keeps its chance of splitting, given the past. */
void tree(int states, int depth, int64_t rounds, const int64_t *y, double *probabilities,
          double *log_scores, int64_t *actions, double *losses) {
    int64_t nodes = ((int64_t)pow(states, depth + 1) - 1) / (states - 1), path[depth + 1];
    int *counts = calloc(nodes * states, sizeof *counts);
    double *splits = calloc(nodes, sizeof *splits), prior = pow(2, 1 - states);
    for (int64_t t = 0; t < rounds - depth; t++) {
        int outcome = y[t + depth], action = 0;
        double *q = probabilities + t * states;
        path[0] = 0;
        for (int d = 1; d <= depth; d++) path[d] = path[d - 1] * states + 1 + y[t + depth - d];
        for (int z = 0; z < states; z++) q[z] = 0;
        for (int d = depth; d >= 0; d--) {
            int *row = counts + path[d] * states, total = 0;
            for (int z = 0; z < states; z++) total += row[z];
            double split = d == depth ? 0 : total ? splits[path[d]] : prior, deeper = split * q[outcome];
            double scale = (1 - split) / (total + 0.5 * states);
            for (int z = 0; z < states; z++) q[z] = split * q[z] + (row[z] + 0.5) * scale;
            splits[path[d]] = deeper / q[outcome];
            row[outcome]++;
        }
        for (int z = 1; z < states; z++)
            if (q[z] > q[action]) action = z;
        log_scores[t] = log(q[outcome]);
        actions[t] = action;
        losses[t] = action != outcome;
    }
    free(counts), free(splits);
}

/* Random-walk Metropolis-Hastings on the chances of a 0 in eight contexts, from their counts of 0s and 1s.
   Returns the mean chance in one context, over the last four fifths of the steps. */
double metropolis(const int64_t *counts, int context, int steps, int seed) {
    uint64_t random = seed;
    double chances[8], widths[8], proposal[8], current = -INFINITY, sum = 0;
    for (int c = 0; c < 8; c++) {
        double total = counts[2 * c] + counts[2 * c + 1] + 2;
        chances[c] = (counts[2 * c] + 1) / total;
        widths[c] = 3 * sqrt(chances[c] * (1 - chances[c]) / (total + 1));
    }
    for (int step = 0; step < steps; step++) {
        int inside = 1;
        for (int c = 0; c < 8; c++) {
            proposal[c] = chances[c] + widths[c] * (uniform(&random) - 0.5);
            inside &= proposal[c] > 0 && proposal[c] < 1;
        }
        if (inside) {
            double proposed = 0;
            for (int c = 0; c < 8; c++)
                proposed += counts[2 * c] * log(proposal[c]) + counts[2 * c + 1] * log(1 - proposal[c]);
            if (proposed - current > log(uniform(&random))) {
                memcpy(chances, proposal, sizeof chances);
                current = proposed;
            }
        }
        if (step >= steps / 5) sum += chances[context];
    }
    return sum / (steps - steps / 5);
}
