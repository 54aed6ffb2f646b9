//! What an operator does on the second day, and at 3 am.

mod erase;
mod figures;
mod forget;
mod lists;
mod load;
mod outside;
mod pages;
mod replay;
