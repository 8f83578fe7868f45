// The crew: a few threads that help the caller through the pieces of one job.
//
// A job may last only a few microseconds, which is less than it takes to wake a thread. So:
//
// 1. Each member has its own stretch of the pieces. That is the same in every job, so the arrays' parts stay in
//    its core's cache. When it has finished those, it takes what is left of the others'.
// 2. The caller is member 0. It waits only for a helper that is in the middle of a piece, and never for one that
//    is asleep or has no core.
// 3. After a job a helper watches for the next one for a moment, giving way to other threads, and then sleeps.
//
// Only one thread may call these functions at a time: the GIL sees to that. Without POSIX threads, the caller
// works alone.

#define MOST_MEMBERS 8

typedef void (*Piece)(int member, npy_intp piece);

#if defined(__GNUC__) && !defined(_WIN32)

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

// Longer than the Python between two operations of a loop, and short enough to cost an idle program nothing.
#define WATCH_NANOSECONDS 200000
// Looks at a flag between two offers to give way.
#define LOOKS 64

#if defined(__x86_64__)
#define RELAX() __builtin_ia32_pause()
// How floats are rounded, and whether tiny ones count as zero. A library may change that for the caller's thread.
#define FLOAT_MODE() (__builtin_ia32_stmxcsr() & ~0x3fu)
#define SET_FLOAT_MODE(mode) __builtin_ia32_ldmxcsr(mode)
#elif defined(__aarch64__)
#define RELAX() __asm__ volatile("isb")
#else
#define RELAX() (void)0
#endif
#ifndef FLOAT_MODE
#define FLOAT_MODE() 0u
#define SET_FLOAT_MODE(mode) (void)0
#endif
#define READ(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define WRITE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)
#define ADD(variable, amount) __atomic_fetch_add(&(variable), amount, __ATOMIC_SEQ_CST)
#define OWN_LINE __attribute__((aligned(128)))

static struct {
    struct { OWN_LINE npy_intp next; npy_intp end; } stretches[MOST_MEMBERS];
    // Odd while a job is open to helpers.
    OWN_LINE unsigned job;
    unsigned float_mode;
    Piece run;
    int members, is_dismissed;
    OWN_LINE int inside;
    OWN_LINE int sleepers;
    int helpers;
    long long last_end;
    pthread_t threads[MOST_MEMBERS];
} crew;
static pthread_mutex_t crew_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t crew_alarm = PTHREAD_COND_INITIALIZER;

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void take_pieces(int member) {
    for (int turn = 0; turn < crew.members; turn++) {
        int owner = (member + turn) % crew.members;
        npy_intp piece, end = crew.stretches[owner].end;
        while (READ(crew.stretches[owner].next) < end && (piece = ADD(crew.stretches[owner].next, 1)) < end)
            crew.run(member, piece);
    }
}

// Returns once `job` is no longer `seen`.
static void await_change(unsigned seen) {
    long long deadline = 0;
    do {
        for (int look = 0; look < LOOKS; look++, RELAX())
            if (READ(crew.job) != seen) return;
        deadline = deadline ? deadline : nanoseconds() + WATCH_NANOSECONDS;
        sched_yield();
    } while (nanoseconds() < deadline);
    pthread_mutex_lock(&crew_mutex);
    ADD(crew.sleepers, 1);
    while (READ(crew.job) == seen) pthread_cond_wait(&crew_alarm, &crew_mutex);
    ADD(crew.sleepers, -1);
    pthread_mutex_unlock(&crew_mutex);
}

static void *help(void *number) {
    const int member = (int)(npy_intp)number;
    for (;;) {
        unsigned job = READ(crew.job);
        if (READ(crew.is_dismissed)) return NULL;
        if (job % 2) {
            ADD(crew.inside, 1);
            if (READ(crew.job) == job && member < crew.members) {
                if (FLOAT_MODE() != crew.float_mode) SET_FLOAT_MODE(crew.float_mode);
                take_pieces(member);
            }
            ADD(crew.inside, -1);
        }
        await_change(job);
    }
}

static void wake_crew(void) {
    pthread_mutex_lock(&crew_mutex);
    pthread_cond_broadcast(&crew_alarm);
    pthread_mutex_unlock(&crew_mutex);
}

// Helpers block every signal, so that those still interrupt the program's own threads.
static void hire(int helpers) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (crew.helpers < helpers
           && !pthread_create(&crew.threads[crew.helpers], NULL, help, (void *)(npy_intp)(crew.helpers + 1)))
        crew.helpers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// End the helpers' threads, as before a fork. The next job starts new ones.
static void dismiss_crew(void) {
    WRITE(crew.is_dismissed, 1);
    ADD(crew.job, 2);
    wake_crew();
    while (crew.helpers) pthread_join(crew.threads[--crew.helpers], NULL);
    WRITE(crew.is_dismissed, 0);
}

// In a forked child, which has no helpers even if another thread had started some again.
static void forget_crew(void) {
    crew.helpers = crew.sleepers = crew.inside = 0;
    pthread_mutex_init(&crew_mutex, NULL);
    pthread_cond_init(&crew_alarm, NULL);
}

// Run every piece, with up to `members` threads. A job that `is_brief` wakes nobody, unless it is one of a series.
static void share_out(Piece run, npy_intp pieces, int members, int is_brief) {
    if (members <= 1) {
        for (npy_intp piece = 0; piece < pieces; piece++) run(0, piece);
        return;
    }
    if (crew.helpers < members - 1) hire(members - 1);
    crew.run = run, crew.members = members, crew.float_mode = FLOAT_MODE();
    for (int member = 0; member < members; member++) {
        crew.stretches[member].next = pieces * member / members;
        crew.stretches[member].end = pieces * (member + 1) / members;
    }
    ADD(crew.job, 1);
    int has_sleepers = READ(crew.sleepers);
    if (has_sleepers && (!is_brief || nanoseconds() - crew.last_end < WATCH_NANOSECONDS)) wake_crew();
    take_pieces(0);
    ADD(crew.job, 1);
    for (unsigned look = 1; READ(crew.inside); look++, RELAX())
        if (look % (16 * LOOKS) == 0) sched_yield();
    if (has_sleepers) crew.last_end = nanoseconds();
}

#undef READ
#undef WRITE
#undef ADD

#else

static long long nanoseconds(void) { return 0; }
static void dismiss_crew(void) {}
static void forget_crew(void) {}

static void share_out(Piece run, npy_intp pieces, int members, int is_brief) {
    for (npy_intp piece = 0; piece < pieces; piece++) run(0, piece);
}

#endif
