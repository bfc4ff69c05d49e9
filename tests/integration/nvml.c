/* A stand-in for NVIDIA's management library, with three devices.
 *
 * NVML_STAND_IN names a folder. A file there named after a device's number holds the pid of a
 * process that is using it; N.gone and N.hung put it out of order.
 * N.use holds how busy it is, in percent; without that file, it will not say.
 * The folder is also part of each UUID, which keeps tests apart.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15, COUNT = 3 };

typedef struct { int number; unsigned bus; const char *name; } Device;
typedef struct {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
} Pci;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;

/* The library's order is not the order on the bus. */
static Device devices[COUNT] = {
    {0, 0x81, "Tesla T4"},
    {1, 0x17, "NVIDIA A100-SXM4-80GB"},
    {2, 0x3b, "NVIDIA A100-SXM4-80GB"},
};

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = COUNT; return SUCCESS; }
int nvmlDeviceGetMinorNumber(Device *device, unsigned *minor) { *minor = device->number; return SUCCESS; }

static int is(const char *state, int number) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.%s", getenv("NVML_STAND_IN"), number, state);
    return access(path, F_OK) == 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned n, Device **device) {
    while (is("hung", n)) usleep(50000);
    *device = &devices[n];
    return is("gone", n) ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetName(Device *device, char *text, unsigned size) { strcpy(text, device->name); return SUCCESS; }

int nvmlDeviceGetPciInfo_v3(Device *device, Pci *pci) {
    *pci = (Pci){.bus = device->bus};
    return SUCCESS;
}

int nvmlDeviceGetUUID(Device *device, char *text, unsigned size) {
    unsigned long hash = 0;
    for (const char *c = getenv("NVML_STAND_IN"); *c; c++) hash = hash * 131 + *c;
    snprintf(text, size, "GPU-%016lx-%d", hash, device->number);
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device **device) {
    char own[96];
    for (int n = 0; n < COUNT; n++) {
        nvmlDeviceGetUUID(&devices[n], own, sizeof own);
        if (!strcmp(own, uuid)) return nvmlDeviceGetHandleByIndex_v2(n, device);
    }
    return NOT_FOUND;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *count, Process *processes) {
    char path[4096];
    unsigned pid, room = *count;
    snprintf(path, sizeof path, "%s/%d", getenv("NVML_STAND_IN"), device->number);
    FILE *file = fopen(path, "r");
    *count = file && fscanf(file, "%u", &pid) == 1;
    if (file) fclose(file);
    if (*count > room) return INSUFFICIENT_SIZE;
    if (*count) processes[0] = (Process){.pid = pid};
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Device *device, unsigned rates[2]) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.use", getenv("NVML_STAND_IN"), device->number);
    FILE *file = fopen(path, "r");
    int is_known = file && fscanf(file, "%u", &rates[0]) == 1;
    if (file) fclose(file);
    return is_known ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo(Device *device, unsigned long long total_free_used[3]) {
    total_free_used[2] = 1ULL << 30;
    return SUCCESS;
}
