/* What the mock remembers of cuDNN's descriptors, so that it can carry out a plan by definition. */
#ifndef LK_TESTS_MOCK_DESCRIPTOR_H
#define LK_TESTS_MOCK_DESCRIPTOR_H

#include "tests/mock/mock.h"

#include <cudnn.h>

typedef struct descriptor descriptor;

typedef struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    struct attribute *next;
    union {
        void *pointer;
        int64_t integer;
        int enumeration;
        const descriptor *part;
    } values[];
} attribute;

struct descriptor {
    cudnnBackendDescriptorType_t type;
    cudnnBackendDescriptor_t real;
    attribute *attributes;
    const descriptor *graph; /* that an engine configuration was proposed for */
};

const attribute *attribute_of(const descriptor *d, cudnnBackendAttributeName_t name);
const descriptor *part_of(const descriptor *d, cudnnBackendAttributeName_t name);

/* The address that the variant pack gives for a tensor. */
void *address_of(const descriptor *tensor, const descriptor *pack);

/* The tensor, which must lie in device memory and be as aligned as it says. */
lk_tensor read_tensor(const descriptor *tensor, const descriptor *pack);

/* convolution.c and attention.c queue the work. */
bool is_convolution(const descriptor *graph);
void queue_convolution(CUstream stream, const descriptor *graph, const descriptor *pack, bool tf32);
void queue_attention(CUstream stream, const descriptor *graph, const descriptor *pack);

#endif
