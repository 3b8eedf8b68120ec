// Stands in for libcudart, libcuda and libcublas. It hands each call to a hook, and Python decides the rest.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio_ext.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <iostream>
#include <stdexcept>

using Word = unsigned long;

// Mirrored by stand_in.RawRequest.
struct Request {
    const char* name;
    Word words[24];
    void* frames[64];
    long depth;
    pthread_t thread;
    long result;
    const char* error;
    sem_t answered;
};

struct Field {
    const char* name;
    size_t offset, size;
};

extern "C" {

void (*kbench_hook)(Request*);
int kbench_version = CUDART_VERSION;

// Every stub jumps here. The calls that we serve take only integers and pointers, so the stub can pass its
// name in the first floating-point register without moving any argument.
long kbench_forward(double name, Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i,
                    Word j, Word k, Word l, Word m, Word n, Word o, Word p, Word q, Word r, Word s, Word t,
                    Word u, Word v, Word w, Word x) {
    Request request = {nullptr, {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x}};
    memcpy(&request.name, &name, sizeof name);
    if (!kbench_hook) return cudaSuccess;  // Python has ended, and a destructor is freeing what is left.
    request.depth = backtrace(request.frames, 64);
    request.thread = pthread_self();
    std::cout.flush();  // What a kernel prints must come after what the host has printed so far.
    fflush(stdout);
    kbench_hook(&request);
    if (request.error) throw std::runtime_error(request.error);
    return request.result;
}

#ifdef __aarch64__
#define FORWARD "adrp x16, 1b\nadd x16, x16, :lo12:1b\nfmov d0, x16\nb kbench_forward"
#else
#define FORWARD "lea 1b(%rip), %rax\nmovq %rax, %xmm0\njmp kbench_forward@PLT"
#endif
#define STUB(name)                                                                   \
    asm(".pushsection .rodata\n1: .asciz \"" name "\"\n.text\n.balign 4\n.globl " name \
        "\n.type " name ", @function\n" name ": " FORWARD "\n.popsection");
#include "stubs.inc"

// The one call that returns a struct. On arm64 the place for that comes in a register that no hook sees.
cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}

// The layout of cudaDeviceProp changes from one version of CUDA to the next.
#define FIELD(name) {#name, offsetof(cudaDeviceProp, name), sizeof(cudaDeviceProp::name)},
Field kbench_fields[] = {
#include "fields.inc"
    {nullptr, 0, sizeof(cudaDeviceProp)}};

// The rest runs a whole program on threads of its own. They send each request down a pipe and wait, so
// Python can end the program by never answering, and outlives whatever the program does to its threads.

static int mailbox;
static pid_t pythons_process;
static pthread_t pythons_thread;
static struct sigaction earlier_actions[NSIG];

static bool is_forked() { return getpid() != pythons_process; }

void kbench_send(Request* request) {
    if (is_forked()) {
        if (!strcmp(request->name, "__cudaUnregisterFatBinary")) return;  // Every exit calls it.
        fprintf(stderr, "kbench cannot run %s in a process that the program has forked.\n", request->name);
        _exit(EXIT_FAILURE);
    }
    sem_init(&request->answered, 0, 0);
    while (write(mailbox, &request, sizeof request) < 0 && errno == EINTR) {}
    while (sem_wait(&request->answered)) {}
}

void kbench_answer(Request* request) { sem_post(&request->answered); }

static void tell(const char* event, Word word, void* address = nullptr) {
    Request request = {event, {word, (Word)address}};
    request.depth = backtrace(request.frames, 64);
    kbench_send(&request);
}

static void on_signal(int number, siginfo_t* details, void*) {
    if (is_forked() || pthread_equal(pthread_self(), pythons_thread)) {
        sigaction(number, &earlier_actions[number], nullptr);
        raise(number);
        return;
    }
    // This thread never goes on, and it may have been inside printf, holding the lock of a stream.
    __fsetlocking(stdout, FSETLOCKING_BYCALLER);
    __fsetlocking(stderr, FSETLOCKING_BYCALLER);
    fflush(stdout);
    tell("signal", number, details->si_addr);
}

void kbench_listen(int pipe) {
    mailbox = pipe;
    pythons_process = getpid();
    pythons_thread = pthread_self();
    void* frame;
    backtrace(&frame, 1);  // The first call loads a library, which a signal handler must not do.
    struct sigaction action = {}, earlier;
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_ONSTACK | SA_SIGINFO;
    for (int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
        sigaction(number, &action, &earlier);
        if (earlier.sa_sigaction != on_signal) earlier_actions[number] = earlier;
    }
}

// `task` holds a function and its arguments.
static void* run_task(void* task) {
    static thread_local char signal_stack[1 << 16];  // The thread's own stack may be what overflowed.
    stack_t stack = {signal_stack, 0, sizeof signal_stack};
    sigaltstack(&stack, nullptr);
    Word* words = (Word*)task;
    ((void (*)(Word, Word, Word, Word, Word))words[0])(words[1], words[2], words[3], words[4], words[5]);
    tell("returned", (Word)task);
    return nullptr;
}

int kbench_start(Word* task) {
    rlimit stack;
    getrlimit(RLIMIT_STACK, &stack);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    // As much as a main thread would have. Left to itself, a thread gets 2 MiB under `ulimit -s unlimited`.
    pthread_attr_setstacksize(&attributes, std::min<rlim_t>(stack.rlim_cur, 1 << 30));
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    return pthread_create(&thread, &attributes, run_task, task);
}

// The linker sends a program's calls of exit and atexit here. Its destructors must run when it ends, and
// not when Python does.
struct Cleanup {
    void (*function)(void*);
    void* argument;
    Cleanup* next;
};
static Cleanup* cleanups;

int __wrap___cxa_atexit(void (*function)(void*), void* argument, void*) {
    Cleanup* cleanup = new Cleanup{function, argument};
    cleanup->next = __atomic_exchange_n(&cleanups, cleanup, __ATOMIC_SEQ_CST);
    return 0;
}

void __wrap__exit(int status) { is_forked() ? _exit(status) : tell("exit", status & 255); }
void __wrap__Exit(int status) { __wrap__exit(status); }
void __wrap_quick_exit(int status) { __wrap__exit(status); }

void __wrap_exit(int status) {
    while (Cleanup* cleanup = cleanups) {
        cleanups = cleanup->next;
        cleanup->function(cleanup->argument);
    }
    std::cout.flush();
    fflush(nullptr);
    __wrap__exit(status);
}

// libcu++ opens the driver itself.
void* __wrap_dlopen(const char* file, int mode) {
    return dlopen(file && !strncmp(file, "libcuda.so", 10) ? "libkbench_cudart.so" : file, mode);
}

using Entry = int (*)(int, char**, char**);

void kbench_run(Entry* initializer, Entry* end, Entry main, int count, char** arguments) {
    cleanups = nullptr;
    program_invocation_short_name = strdup(basename(arguments[0]));  // A failed assert prints it.
    for (; initializer != end; initializer++) (*initializer)(count, arguments, environ);
    __wrap_exit(main(count, arguments, environ));
}
}
