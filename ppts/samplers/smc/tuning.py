"""Every tuning constant of the sampler, with its reason.

None of them changes the distribution that a move leaves invariant. They trade cost against how
quickly the particles mix, and how soon a lost mode is noticed. Where no derivation is given, the
value is a round number that passes `tests/samplers`, slow tests included; run those after a change.
"""

import math

# --- Weights and tempering ------------------------------------------------------------------------

# The usual rule of SMC: resample once the effective size has halved.
RESAMPLE_BELOW = 0.5
# A tempering that ends only just above that would need another for the very next row.
RESAMPLE_AFTER_TEMPERING = 0.6
# A stage leaves this share of the particles in effect: just under the rule, so that a row which
# barely breaks it takes one stage. If fewer are in effect already, it keeps this much of them.
STAGE_SHARE, STAGE_KEEPS = 0.45, 0.9
# Lengths of a stage are tried so many at once, each this much of the last. As 0.75**8 is 0.1, the
# next try carries on where one ends.
STEPS_TRIED, STEP_RATIO, STEP_RATIO_BETWEEN_TRIES = 8, 0.75, 0.1
# Past the most stages a warm-up is the cheaper. After the first number their count is forecast.
PATIENT_STAGES, MAX_STAGES = 100, 2000
# Taking rows out gives heavy-tailed weights, which an effective size overlooks. So a stage of that
# also bounds the standard deviation of the log weights, and at most halves the rows' weight.
REMOVAL_SPREAD, DEEPEST_DISCOUNT = 0.3, 0.5
# A row that takes longer to take out leaves a posterior that is nearer to the prior.
MAX_REMOVAL_STAGES = 40
# With next to nothing left of the old rows, the prior is the nearer start too.
RESTART_DISCOUNT = 1e-3
# If a row rules out all but this share of the particles, too few are left to fit proposals to.
FEWEST_SURVIVORS = 1 / 8
# Rows in the first part of a bulk: up to here a pass costs little more than its overhead.
FIRST_PART = 256
# Renewals where weights cannot be trusted: the second is fitted to what the first has regained.
DOUBTFUL_RENEWALS = 2
# A running sum that has held a term this large has lost half of its sixteen digits.
HUGE_TERM = 1e8
# Doubles near 1e14 are 0.02 apart, which starts to decide Metropolis tests.
LEAST_LOG_DENSITY = -1e14

# --- Serving draws --------------------------------------------------------------------------------

# Rows, and rows times gradients, above which a fresh move costs more than the rest of a round.
POOL_ROWS, POOL_WORK = 200, 1500
# A pool serves one decision for so many rows. A renewal costs in proportion to the rows, so this
# keeps the cost of a round flat.
ROWS_PER_USE = 8
# A block whose rows have changed little is mostly just moved, at about a third of the cost. Every
# so often it is fitted again, so that a poor tuning does not last.
MOVES_PER_FIT = 8
# Long chains do not adapt, so their proposals are first fitted to the present posterior.
RENEWALS_BEFORE_CHAINS = 3

# --- Warm-up, where the starts are not exact draws ------------------------------------------------

# It ends after so many turns in a row in which the median log density has not risen. That varies
# by sqrt(size / 2) among draws of a Gaussian, so a rise is counted in roots of the size.
CALM_TURNS, WARM_UP_RISE = 8, 0.5
# It gives up after so many turns, or sooner where rounding hides the density's shape.
MAX_WARM_UP, BLIND_WARM_UP = 500, 30
# A state is stuck where there is no mass if it lies below this quantile of the log densities by
# the depth, plus so much for each coordinate: four times a Gaussian's mean depth.
LOST_QUANTILE, LOST_DEPTH, LOST_DEPTH_EACH = 0.9, 30, 2

# --- Sweeps ---------------------------------------------------------------------------------------

# The correlation with its start that a renewed state may keep: under a tenth of its variance.
FORGOTTEN = 0.3
# A sweep counts as at least this much mixing, which caps the work on separate modes at 8 sweeps.
MAX_AUTOCORRELATION = 0.85
# Refused moves count for nothing, so they need a cap of their own.
MAX_SWEEPS = 30
# Above this HMC is slow, perhaps between modes, and differential evolution repays its one density.
GUIDED_AUTOCORRELATION = 0.6
# With fewer moves accepted than this, the preconditioner is fitted again between sweeps.
REFIT_SMOOTHNESS = 0.5
# With this share in effect and steps this long, the last fit still serves, and half is skipped.
STILL_SHARE, STILL_STEP = 0.6, 0.5
# Densities that a discrete coordinate costs in a sweep: half of an indicator's are skipped.
DISCRETE_COST = 0.5
# Rows times densities between two chances for Ctrl-C, and the products that take as long as a row.
UNBROKEN_WORK, PRODUCTS_PER_ROW = 4_000_000, 100

# --- Hamiltonian trajectories ---------------------------------------------------------------------

# After a quarter of a turn, a Gaussian's position is its first momentum: an independent draw.
QUARTER_TURN = math.pi / 2
# The duration varies by this share, against resonance. Past so many quarter turns the directions
# differ in period, and it must vary more.
JITTER, LONG_TURNS, LONG_JITTER = 0.2, 1.2, 0.6
# The largest of many noisy ratios of widths is about a third too large. The duration follows it
# with this gain, up to so many quarter turns.
WIDTH_SHRINKAGE, TURNS_GAIN, MAX_TURNS = 0.7, 0.3, 6.0
# The longest step covers a jittered quarter turn at once. The first is one standard deviation.
FIRST_STEP, MIN_STEP, MAX_STEP = 1.0, 1e-8, 1.25 * QUARTER_TURN
# Where rounding decides the moves, a step smaller than this cannot help.
BLIND_STEP = 0.1
# Steps in a trajectory. Where Gibbs steps do the mixing, the cap falls by the first factor with
# each sweep, down to the spared steps; elsewhere it rises by the second.
MAX_STEPS, SPARED_STEPS, FEWER_STEPS, MORE_STEPS = 200, 4, 0.5, 1.5
# PyMC's defaults: the acceptance rate to aim at, and the energy error that is a divergence.
TARGET_ACCEPTANCE, DIVERGENCE = 0.8, 1000.0
# The log step follows the acceptance with this gain. A rate that has collapsed does not say by
# how much the step is too long, so then the step is cut.
STEP_GAIN, COLLAPSED_ACCEPTANCE, STEP_CUT = 1.2, 0.3, 0.4
# Running means span about four sweeps for the autocorrelation, which steers, and ten for the
# acceptance, which only warns.
AUTOCORRELATION_GAIN, ACCEPTANCE_GAIN = 0.25, 0.1
# A careful move rotates so slowly that it is plain leapfrog, in steps well within its stability.
CAREFUL_FREQUENCY, CAREFUL_STEP = 0.02, 0.4
# Their share grows with the gain as the acceptance falls below that of a near Gaussian. Some are
# always made, since only they can show a divergence.
CAREFREE_ACCEPTANCE, CAREFUL_GAIN = 0.92, 2
MIN_CAREFUL_SHARE, FIRST_CAREFUL_SHARE, MAX_CAREFUL_SHARE = 0.01, 0.1, 0.25
# From so many states and coordinates on, one matrix product repays the cost of entering BLAS.
PRODUCT_STATES, PRODUCT_SIZE = 4, 64
# A preconditioner centred this many deviations beyond a wall presses the states against it.
PRESSED = 10.0

# --- The preconditioner ---------------------------------------------------------------------------

# The quantiles one standard deviation either side of a Normal's mean.
ONE_SIGMA = 0.16, 0.84
# A width this many times the states' spread means that the gradient is as good as constant.
FLAT_RATIO = 1e3
# A state counts for less beyond twice the median distance, which is four times its square.
OUTLYING = 4
# The weight of the last fit, for each coordinate per state: a covariance's error grows with that.
RIDGE, MAX_RIDGE = 0.25, 0.3

# --- Discrete coordinates, griddy Gibbs and exchanges ---------------------------------------------

# Up to this many values of a discrete coordinate, any may be proposed at once. Beyond, steps are
# Cauchy with this scale, at which five in six leave the present value.
FEW_VALUES, CAUCHY_STEP = 64, 2
# The least chance of proposing a value or a rung, times their number: other states may favour it.
LEAST_CHANCE = 0.1
# The most nodes of a line, and the shares of its mass that a piece may get wrong, and that may lie
# beyond its ends. Errors only lower the acceptance.
LINE_NODES, LINE_ERROR, LINE_TAIL = 80, 0.02, 1e-4
# Every peak's log height is found to within this, which is well below `MODE_GAIN`.
PEAK_ERROR = 0.5
# A new node keeps this share of its piece from either end, so that every split makes progress.
NODE_MARGIN = 0.2
# Besides the prior's quantiles, a scan starts from even nodes and from the last one's best peaks.
EVEN_NODES, PEAK_NODES = 6, 6
# Enough draws for five beyond the outer inner quantiles, which crowd towards the tails.
PRIOR_DRAWS = 512
PRIOR_QUANTILES = 0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1
# Prior draws on hand, and how many are replaced at a renewal: the interpreter makes them slowly.
DONORS, FRESH_DONORS = 96, 32

# --- The survey for sites -------------------------------------------------------------------------

# Coordinates of each variable that are screened: its entries mostly share one shape.
SCREENED = 12
# A log density must be convex by more than this, plus this share of itself for rounding.
CONVEX_EXCESS, CONVEX_ROUNDING = 0.01, 1e-9
# `lines.tail_ratio` is 10 for a Normal, 22 for a Laplace, 29 for Student's t with 3 degrees of
# freedom and 770 for a Cauchy.
HEAVY_TAIL = 25.0
# An edge matters within this much log density of the top: two deviations of a Normal.
EDGE_DEPTH = 2
# A switch bears on a coordinate if it changes its log curvature by the first, or else shifts it by
# the second in standard deviations. It owns it if it does so this many times more than any other.
OWNER_BEND, OWNER_SHIFT, OWNER_DOMINANCE = 0.2, 0.5, 3.0
# Curvatures are differences of slopes, over this share of the prior's bulk.
OWNER_STEP = 1e-4
# Coordinates that jump with a switch: each is proposed on its own, so their errors multiply.
MAX_BLOCK = 8
# Values that the switches with many of them may tabulate in all, at one density each.
TABULATED_VALUES = 4096

# --- Separate modes -------------------------------------------------------------------------------

# A search climbs from so many starts, the furthest apart of so many, and keeps so many modes. Each
# mode costs as much as a particle with every row.
CLIMBS, CLIMB_CANDIDATES, MAX_MODES = 3, 16, 4
# Densities in a first climb, and in one to confirm it: two points on one curved ridge look apart.
# A climb ends at a whitened slope of the tolerance over its length.
SHORT_CLIMB, LONG_CLIMB, CLIMB_TOLERANCE = 40, 400, 12
# Modes are apart if the log density dips this far at one of so many points between them. HMC
# crosses a lower barrier unaided.
BARRIER, PATH_POINTS = 3.0, 9
# A mode matters within this much of the highest, in log density: their widths may differ.
MODE_REACH = 7.0
# A mode with a log share below the first has about three of 64 states, too few to speak for it. It
# matters again above the second, about one state, once it has gained the third.
EMPTY_SHARE, MATTERING_SHARE, MODE_GAIN = -3.0, -4.0, 1.5
# The change in log odds that makes modes worth comparing again: a third of that gain.
MODE_DRIFT = 0.5
# Sharing states out takes so many renewals, each with so many jumps: among four modes, one jump in
# twelve is by the gap that a state needs.
REDISTRIBUTIONS, MODE_JUMPS = 3, 20

# --- When to search -------------------------------------------------------------------------------

# New rows for each old one before a climb; before a survey where there are sites; and before one
# where every line looked log-concave with the plain number of rows. Searches at a fixed ratio keep
# the cost of a round flat.
CLIMB_TURNOVER, SURVEY_TURNOVER, PLAIN_TURNOVER, PLAIN_ROWS = 1.0, 0.25, 7.0, 200
# Without a floor, each of the first rows would bring a search.
FEWEST_NEW_ROWS = 8
# A tempering of more stages has left the region that the last search saw.
SURPRISING_STAGES = 8
# States that keep this much of their place through a sweep may lack a site.
STICKY_AUTOCORRELATION = 0.8
# Searches start from states within this much log weight of the heaviest: a twentieth of it.
HEAVY_STATES = 3
# A row misfits by how far its log likelihood lies below the usual, less the slack: three standard
# deviations of a Normal. The usual is the best average that so many rows or more have had.
MISFIT_SLACK, USUAL_ROWS = 4.0, 16
# New misfit brings a search once it passes the least, and this share of the old.
LEAST_MISFIT, MISFIT_GROWTH = 5.0, 0.4
# The latest misfitting rows, whose posterior points to where a new mode may lie.
ODD_ROWS = 64
# Rows are judged together to save calls, but wait for at most a hundredth of the history.
ROWS_PER_UNJUDGED, MAX_UNJUDGED = 100, 8

# --- Funnels --------------------------------------------------------------------------------------

# The strength at which a funnel is noted: with 64 states, chance gives correlations of about 0.13.
FUNNEL_STRENGTH = 0.6
# HMC alone crosses a funnel whose log width varies by less than this.
SHALLOW_FUNNEL = 0.4
# The most coordinates that get a ladder: each rung costs a Hessian.
MAX_LADDER_SIZE = 256
# Rungs within a standard deviation either side of the median. They go on either way, up to the
# most, until their log mass is this far below the greatest: a quarter of a percent.
RUNGS_IN_BULK, MAX_RUNGS, RUNG_DEPTH = 2.5, 16, 6.0
# The step within a rung, in rungs: small, since the others' Gaussian does not follow it.
RUNG_JITTER = 0.1
# A rung starts from its neighbour, so few Newton steps do. Each tries these lengths, and keeps its
# curvatures within these multiples of the last step's.
NEWTON_STEPS, NEWTON_LENGTHS, NEWTON_BENDS = 8, (1, 0.5, 0.2, 0.05, 0), (1e-2, 1e6)
# Hessians are differences of gradients over this many standard deviations.
HESSIAN_STEP = 0.1
# The share of states that a ladder must move to stand in for HMC in the neck. A new one starts
# with credit, and is dropped at half of that share.
LADDER_WORKS = 0.2
LADDER_CREDIT, LADDER_FAILS = 1.5 * LADDER_WORKS, LADDER_WORKS / 2
# Moves in a sweep, which are cheap beside fitting the ladder; and states that its share spans.
LADDER_MOVES, LADDER_MEMORY = 2, 100
# After a failure the looks so far must grow by this factor and this number, so failures stay rare.
LOOK_BACKOFF, LOOK_PAUSE = 1.5, 4

# --- Warnings -------------------------------------------------------------------------------------

# Far from where adaptation holds the acceptance, and more divergences than a stray few.
WARN_ACCEPTANCE, WARN_DIVERGENCE_RATE = 0.3, 0.01
# Divergences count once the acceptance shows a settled step, and for about a hundred sweeps.
SETTLED_ACCEPTANCE, DIVERGENCE_DECAY = 0.6, 0.99
# Sound moves that the rate starts from, so that two divergences alone give no warning.
PRIOR_CAREFUL_MOVES = 250
# A warning names coordinates with this share of the worst one's divergences, or of its correlation
# with a funnel's scale.
CULPRIT_SHARE, FOLLOWER_SHARE = 0.25, 0.8
# With divergences as evidence, a weaker funnel is blamed. Finding it costs the size squared.
BLAMED_STRENGTH, MAX_BLAMED_SIZE = 0.5, 2000

# --- As a step of `pm.sample` ---------------------------------------------------------------------

# As many particles as an agent has, renewed every so many tuning steps: in all, about as much work
# as the chain's own.
STEP_PARTICLES, STEP_RETUNING = 64, 100
# Starts are drawn in towards the chain's first point by these factors, until they have a density.
STEP_REACHES = tuple(0.25**power for power in range(12))
