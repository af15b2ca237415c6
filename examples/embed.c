/* Runs an exported MiniLM on token numbers, and prints the start of their mean embedding.

       tilewright export minilm.onnx --dim batch_size=1 --dim sequence_length=1:128:512 --out minilm
       cc -O2 examples/embed.c -Iminilm -Lminilm -lmodel -Wl,-rpath,"$PWD/minilm" -o embed
       ./embed minilm 101 7592 2088 102 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

enum { WIDTH = 384, LONGEST = 512, CALLS = 101 };

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int earlier(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words) {
    static int64_t ids[LONGEST], mask[LONGEST], kinds[LONGEST];
    static _Alignas(64) float states[LONGEST][WIDTH];
    int64_t length = count - 2;
    if (length < 1 || length > LONGEST) {
        fprintf(stderr, "usage: %s FOLDER TOKEN...\n", words[0]);
        return 2;
    }
    for (int at = 0; at < length; at++) ids[at] = atoll(words[2 + at]), mask[at] = 1;

    model *minilm = model_open(words[1], 0);
    const void *inputs[] = {ids, mask, kinds};
    void *outputs[] = {states};
    double times[CALLS];
    int failed = !minilm;
    for (int call = 0; call < CALLS && !failed; call++) {
        double began = now_ms();
        failed = model_run(minilm, &length, inputs, outputs);
        times[call] = now_ms() - began;
    }
    model_close(minilm);
    if (failed) {
        fprintf(stderr, "%s\n", model_error());
        return 1;
    }

    for (int column = 0; column < 4; column++) {
        double sum = 0;
        for (int at = 0; at < length; at++) sum += states[at][column];
        printf("%.5f ", sum / length);
    }
    qsort(times, CALLS, sizeof *times, earlier);
    printf("...\n%.3f ms a call, measured\n", times[CALLS / 2]);
    return 0;
}
