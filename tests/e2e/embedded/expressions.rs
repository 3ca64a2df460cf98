//! Expressions that meet missing values, wrong types and limits.
