//! `tidelog produce`, with files as people save them.
