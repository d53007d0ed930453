//! Tidelog's typed settings and units.
