"""Cell-type fractions of spots, from the counts of labeled reference cells."""
