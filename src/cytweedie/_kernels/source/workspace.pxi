# What one thread remembers about one power p during a call. Everything in it is a pure function
# of p, made on first use, so results do not depend on which thread met which rows.

cdef enum:
    EXPANSION_TERMS = 12
    FEW_TERMS = 64  # from j = 1, are always kept for the next row
    KEPT_TERMS = 512  # are kept when many rows share p
    PANEL = 16  # nodes of the contour integral that are made and summed together
    KEPT_PANELS = 64


cdef struct Terms:
    # The parts of the series' terms that do not depend on y or phi: the kept ones, and then
    # room for one row's own.
    double[KEPT_TERMS + MAX_TERMS] log_j
    double[KEPT_TERMS + MAX_TERMS] count_error  # stirling_error(j)
    double[KEPT_TERMS + MAX_TERMS] shape_error  # stirling_error(j a)
    double[KEPT_TERMS + MAX_TERMS] shape_first  # its derivatives in log a
    double[KEPT_TERMS + MAX_TERMS] shape_second


cdef struct Panel:
    double[PANEL] log_level  # log(W / q)
    double[PANEL] log_slope  # log(dW/ds / q)
    double[PANEL] log_height  # log(Im zeta / q)
    double[PANEL] log_radius
    double[PANEL] sine
    double[PANEL] log_sine_excess  # the true sine is smaller by the exponential of this
    double[PANEL] versine
    # Derivatives in p of log_level, and of log_slope + log_height.
    double[PANEL] level_first
    double[PANEL] level_second
    double[PANEL] weight_first
    double[PANEL] weight_second


cdef struct PanelTag:
    double p
    int64_t index
    bint has_derivatives


cdef struct Contour:
    PanelTag[KEPT_PANELS] tags
    Panel[KEPT_PANELS] panels


cdef struct Table:
    double p
    int width  # numbers in a coefficient: 1 for the value, WIDEST with derivatives
    int n_cells
    double cells_per_unit
    int32_t* starts  # where each cell's coefficients are in the pool; 0 until it is built
    double* pool
    int used
    int capacity


cdef struct Workspace:
    double p
    double q  # p - 1
    double c  # 2 - p
    double a  # c / q, the shape of one gamma jump
    double log_c
    double log_q
    double expansion_limit  # in x
    int expansion_orders  # how many rows of `expansion` are made
    double[3][EXPANSION_TERMS] expansion
    int terms_to_keep
    int terms_made
    int slopes_made
    Terms terms
    Contour* contour
    Table table
    void* curve  # the cells of curves.pxi
    void* cells  # those of recorded.pxi


cdef inline void open_workspace(Workspace* w) noexcept nogil:
    w.p = w.table.p = NAN
    w.terms_to_keep = FEW_TERMS
    w.contour = NULL
    w.curve = NULL
    w.cells = NULL
    w.table.starts = NULL
    w.table.pool = NULL


cdef inline void close_workspace(Workspace* w) noexcept nogil:
    free(w.contour)
    free(w.curve)
    free(w.cells)
    free(w.table.starts)
    free(w.table.pool)


cdef Workspace* workspace(void** scratch) noexcept nogil:
    if scratch[0] == NULL:
        scratch[0] = malloc(sizeof(Workspace))
        if scratch[0] != NULL:
            open_workspace(<Workspace*>scratch[0])
    return <Workspace*>scratch[0]


cdef void release(void* scratch) noexcept nogil:
    if scratch != NULL:
        close_workspace(<Workspace*>scratch)
        free(scratch)


cdef inline void set_power(Workspace* w, double p) noexcept nogil:
    if p == w.p:
        return
    w.p = p
    w.q = p - 1
    w.c = 2 - p
    w.a = w.c / w.q
    w.log_c = vlog(fabs(w.c))
    w.log_q = vlog(w.q)
    w.expansion_limit = expansion_limit(p)
    w.expansion_orders = w.terms_made = w.slopes_made = 0
