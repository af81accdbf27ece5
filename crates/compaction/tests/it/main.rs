//! The supervisor on a real store. Tests run its rounds themselves, and move its clock.

mod convergence;
mod dispatch;
mod mock_druid;
mod support;
mod workers;
