//! One scenario, run as a test of its own for each of several inputs.

/// `cases!(scenario: small(1), large(100));` makes the tests `scenario::small` and
/// `scenario::large`, which await `scenario(1)` and `scenario(100)`.
#[macro_export]
macro_rules! cases {
    ($scenario:ident: $($case:ident($($argument:expr),*)),+ $(,)?) => {
        mod $scenario {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    $scenario($($argument),*).await;
                }
            )+
        }
    };
}
