/* ---- An output that lies on another operand would be written while that is still read ---- */

/* Bytes that an operand certainly has: `rows` runs of `run` bytes, `pitch` apart. */
typedef struct {
    uint64_t address, run, rows, pitch;
} footprint;

/* Of its first batch, or of all if they go on in step. The sizes have passed `check_operand`. */
static footprint footprint_of(uint64_t address, int64_t run, int64_t rows, int64_t pitch, int64_t batches,
                              int64_t stride) {
    if (rows == 0 || batches == 0) run = 0;
    if (rows == 1) pitch = stride;
    if (stride == multiply(rows, pitch)) rows = multiply(rows, batches);
    footprint f = {address, (uint64_t)run, (uint64_t)rows, (uint64_t)pitch};
    if (f.run != 0 && f.pitch <= f.run) f.run += (f.rows - 1) * f.pitch, f.rows = 1;
    return f;
}

static int first_row_meets(footprint one, footprint other) {
    if (one.run == 0 || other.run == 0) return 0;
    if (one.address < other.address) return other.address - one.address < one.run;
    const uint64_t past = one.address - other.address;
    if (other.rows == 1) return past < other.run;
    const uint64_t row = past / other.pitch, within = past % other.pitch;
    return (row < other.rows && within < other.run) || (row + 1 < other.rows && other.pitch - within < one.run);
}

/* Blocks of one matrix that lie side by side pass. The test is exact for equal pitches, and never refuses wrongly. */
static void check_apart(job *j, const char *names, footprint output, footprint other) {
    if (j->launching && (first_row_meets(output, other) || first_row_meets(other, output)))
        refuse(j, "%s overlap, but an output needs memory of its own", names);
}
