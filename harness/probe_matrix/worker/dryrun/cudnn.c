/* The answers of cuDNN that PyTorch builds on: its choice of an engine for convolution and
 * attention, and the layout of a recurrent layer's weights. */
#include "stand_in.h"

/* PyTorch lets 8-bit integers through to cuDNN, which has engines for only some such calls. */
int cudnnBackendSetAttribute(void *descriptor, int name, int type, int64_t count,
                             const int *elements) {
    enum { TENSOR_DATA_TYPE = 901, INT8 = 3, UINT8 = 6 };
    if (name == TENSOR_DATA_TYPE && (*elements == INT8 || *elements == UINT8))
        return cannot_answer("cuDNN's choice of an engine for 8-bit integers");
    return SUCCESS;
}

/* Every other graph has one engine, which needs no workspace and has no notes or knobs. */
int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t requested,
                             int64_t *count, void *elements) {
    enum { HEURISTIC_RESULTS = 202, ENGINE = 300, SHARED_MEMORY = 304, ENGINE_COUNT = 802 };
    enum { TYPE_INT64 = 3 };
    int is_number = type == TYPE_INT64 && requested == 1;
    if (is_number) *(int64_t *)elements = name == ENGINE_COUNT;
    if (name == SHARED_MEMORY) *(int32_t *)elements = 0;
    if (count) *count = is_number || name == HEURISTIC_RESULTS || name == ENGINE;
    return SUCCESS;
}

/* A tensor descriptor keeps only a number of elements. PyTorch asks for nothing else. */
int cudnnCreateTensorDescriptor(int **descriptor) {
    *descriptor = calloc(1, sizeof(int));
    return SUCCESS;
}

int cudnnGetTensorNdDescriptor(const int *descriptor, int requested, int *type, int *rank,
                               int *sizes) {
    *rank = 3;
    sizes[0] = sizes[2] = 1;
    sizes[1] = *descriptor;
    return SUCCESS;
}

struct rnn { int gates, directions, layers, element_size, input, hidden, output; };

int cudnnCreateRNNDescriptor(struct rnn **rnn) {
    *rnn = calloc(1, sizeof **rnn);
    return SUCCESS;
}

int cudnnSetRNNDescriptor_v8(struct rnn *rnn, int algorithm, int cell, int bias, int bidirectional,
                             int input_mode, int type, int precision, int math, int input,
                             int hidden, int projection, int layers) {
    enum { LSTM = 2, GRU = 3, FLOAT = 0, DOUBLE = 1, HALF = 2, BFLOAT16 = 9 };
    if (type > HALF && type != BFLOAT16) return cannot_answer("cuDNN's recurrent layer of integers");
    int gates = cell == LSTM ? 4 : cell == GRU ? 3 : 1;
    int element_size = type == DOUBLE ? 8 : type == FLOAT ? 4 : 2;
    *rnn = (struct rnn){gates, 1 + bidirectional, layers, element_size, input, hidden, projection};
    return SUCCESS;
}

/* A layer has a matrix for each gate's input, one for each gate's state, and then a projection.
 * Each direction counts as a layer. */
static size_t matrix_size(const struct rnn *rnn, int layer, int matrix) {
    size_t hidden = rnn->hidden;
    if (matrix < rnn->gates)
        return hidden * (layer < rnn->directions ? rnn->input : rnn->directions * rnn->output);
    int is_unused = matrix == 2 * rnn->gates && rnn->output == rnn->hidden;
    return is_unused ? 0 : hidden * rnn->output;
}

/* How many elements come before a matrix. A layer's biases follow its last matrix. */
static size_t elements_before(const struct rnn *rnn, int layer, int matrix) {
    size_t count = (size_t)layer * 2 * rnn->gates * rnn->hidden;
    for (int i = 0; i <= layer; i++)
        for (int j = 0; j < (i < layer ? 2 * rnn->gates + 1 : matrix); j++)
            count += matrix_size(rnn, i, j);
    return count;
}

int cudnnGetRNNWeightSpaceSize(void *handle, const struct rnn *rnn, size_t *size) {
    *size = elements_before(rnn, rnn->layers * rnn->directions, 0) * rnn->element_size;
    return SUCCESS;
}

int cudnnGetRNNWeightParams(void *handle, const struct rnn *rnn, int layer, size_t size,
                            char *weights, int matrix, int *matrix_descriptor, void **matrix_start,
                            int *bias_descriptor, void **bias_start) {
    size_t biases = elements_before(rnn, layer, 2 * rnn->gates + 1);
    if (matrix_descriptor) {
        *matrix_descriptor = matrix_size(rnn, layer, matrix);
        *matrix_start = weights + elements_before(rnn, layer, matrix) * rnn->element_size;
    }
    if (bias_descriptor) {
        *bias_descriptor = rnn->hidden;
        *bias_start = weights + (biases + (size_t)matrix * rnn->hidden) * rnn->element_size;
    }
    return SUCCESS;
}
