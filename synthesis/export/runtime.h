/* What every exported library has. The text before it defines TW(name), the TW_ constants,
   tw_lacking, tw_lay_out and tw_steps. */

typedef struct tw_frame {
    struct tw_frame *next;
    size_t size;
    char *memory;
} tw_frame;

/* A variable may have the library's name, and hide its type. */
typedef struct TW_MODEL tw_model;

struct TW_MODEL {
    char *weights;
    int threads;
    pthread_mutex_t lock;
    tw_frame *idle; /* each concurrent call has a frame, which later calls use again */
};

static _Thread_local const char *tw_error = "";

TW_PUBLIC const char *TW(error)(void) { return tw_error; }

static char *tw_allocate(size_t size) {
    size_t unit = size < (4 << 20) ? 64 : 2 << 20;
    size = (size / unit + 1) * unit;
    char *memory = aligned_alloc(unit, size);
#if defined(MADV_HUGEPAGE)
    if (memory && unit > 64) madvise(memory, size, MADV_HUGEPAGE);
#endif
    return memory;
}

/* CRC-32, as zlib has it, four bytes at a time. The weights are padded to a multiple of four. */
static uint32_t tw_checksum(const unsigned char *p, size_t size) {
    uint32_t table[4][256], sum = ~0u;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t rest = byte;
        for (int bit = 0; bit < 32; bit++) {
            rest = rest >> 1 ^ (rest & 1 ? 0xedb88320 : 0);
            table[bit / 8][byte] = rest;
        }
    }
    for (size_t at = 0; at < size; at += 4)
        sum = table[3][(sum ^ p[at]) & 255] ^ table[2][(sum >> 8 ^ p[at + 1]) & 255]
            ^ table[1][(sum >> 16 ^ p[at + 2]) & 255] ^ table[0][sum >> 24 ^ p[at + 3]];
    return ~sum;
}

static const char *tw_read_weights(const char *folder, char *weights) {
    char path[4096];
    if (snprintf(path, sizeof path, "%s/" TW_WEIGHTS_FILE, folder) >= (int)sizeof path)
        return "the folder's name is too long";
    FILE *file = fopen(path, "rb");
    if (!file) return "cannot open " TW_WEIGHTS_FILE " in that folder";
    int whole = fread(weights, 1, TW_WEIGHTS_BYTES, file) == TW_WEIGHTS_BYTES && fgetc(file) == EOF;
    fclose(file);
    if (!whole || tw_checksum((unsigned char *)weights, TW_WEIGHTS_BYTES) != TW_WEIGHTS_CHECKSUM)
        return TW_WEIGHTS_FILE " is damaged, or belongs to another library";
    return NULL;
}

TW_PUBLIC void TW(close)(tw_model *self) {
    if (!self) return;
    for (tw_frame *frame; (frame = self->idle); free(frame)) {
        self->idle = frame->next;
        free(frame->memory);
    }
    pthread_mutex_destroy(&self->lock);
    free(self->weights);
    free(self);
}

TW_PUBLIC tw_model *TW(open)(const char *folder, int threads) {
    const char *fault = folder ? tw_lacking() : "the folder is NULL";
    tw_model *self = fault ? NULL : calloc(1, sizeof *self);
    if (self) {
        pthread_mutex_init(&self->lock, NULL);
        self->threads = threads < 1 ? TW_THREADS : threads;
        self->weights = tw_allocate(TW_WEIGHTS_BYTES);
    }
    if (!fault) fault = self && self->weights ? tw_read_weights(folder, self->weights) : "out of memory";
    if (!fault) return self;
    TW(close)(self);
    tw_error = fault;
    return NULL;
}

static int tw_failed(int status, const char *why) {
    tw_error = why;
    return status;
}

TW_PUBLIC int TW(run)(tw_model *self, const int64_t *sizes, const void *const *inputs, void *const *outputs) {
    int missing = !self || (TW_INPUTS && !inputs) || !outputs || (TW_SIZES && !sizes);
    for (int n = 0; !missing && n < TW_INPUTS; n++) missing = !inputs[n];
    for (int n = 0; !missing && n < TW_OUTPUTS; n++) missing = !outputs[n];
    if (missing) return tw_failed(2, "an argument is NULL");
    size_t starts[TW_BUFFERS + 1];
    const char *fault = tw_lay_out(sizes, inputs, outputs, starts);
    if (fault) return tw_failed(2, fault);

    pthread_mutex_lock(&self->lock);
    tw_frame *frame = self->idle;
    if (frame) self->idle = frame->next;
    pthread_mutex_unlock(&self->lock);
    if (!frame && !(frame = calloc(1, sizeof *frame))) return tw_failed(3, "out of memory");
    if (!frame->memory || frame->size < starts[TW_BUFFERS]) {
        free(frame->memory);
        frame->memory = tw_allocate(frame->size = starts[TW_BUFFERS]);
    }
    int status = 0;
    if (!frame->memory) status = tw_failed(3, "out of memory");
    else if (tw_steps(sizes, inputs, outputs, self->weights, frame->memory, starts, self->threads))
        status = tw_failed(1, "an index is out of range");
    pthread_mutex_lock(&self->lock);
    frame->next = self->idle;
    self->idle = frame;
    pthread_mutex_unlock(&self->lock);
    return status;
}
