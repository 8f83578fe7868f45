// Finding out by trial whether the crew pays for brief jobs. It needs `crew.h`.
//
// Sharing a brief job moves its arrays to another core's cache, and back if NumPy uses them next. That may cost
// more than it saves, and so may a helper on a busy machine. None of it shows in the job's own time. So the
// program's pace, in work for each nanosecond, is measured over short spells, now and then in the other way.
// Either way gives the same bits, so this may go by the clock.

#define SPELL_NANOSECONDS 6000000
#define TRIAL_SPELLS 2
// The spells between trials. They double for as long as trials change nothing.
#define FEWEST_SPELLS 6
#define MOST_SPELLS 96
// A job may take less time than reading the clock a few times, so that is read once for this many.
#define JOBS_FOR_A_LOOK 8

static struct {
    int is_alone, is_trial, jobs, spells, patience;
    long long start;
    // The best pace of a spell is what counts, since any may have had a pause in it.
    double work, best, usual_best;
} trials;

static void end_spell(double pace) {
    const int wanted = trials.is_trial ? TRIAL_SPELLS : FEWEST_SPELLS << trials.patience;
    // Only the last few before a trial are compared with it, since the program may have changed.
    if (wanted - trials.spells <= TRIAL_SPELLS && pace > trials.best) trials.best = pace;
    if (++trials.spells < wanted) return;
    const int is_better = trials.is_trial && trials.best > trials.usual_best;
    if (is_better) trials.patience = 0;
    else if (trials.is_trial && FEWEST_SPELLS << trials.patience < MOST_SPELLS) trials.patience++;
    trials.is_alone ^= !is_better, trials.is_trial ^= 1;
    trials.usual_best = trials.best, trials.best = trials.spells = 0;
}

// Count a brief job. Returns whether the caller should do it alone.
static int is_better_alone(npy_intp work) {
    trials.work += work;
    if (++trials.jobs % JOBS_FOR_A_LOOK == 0) {
        const long long now = nanoseconds();
        if (now - trials.start >= SPELL_NANOSECONDS) {
            end_spell(trials.work / (now - trials.start));
            trials.start = now, trials.work = trials.jobs = 0;
        }
    }
    return trials.is_alone;
}
