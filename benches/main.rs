//! The benchmark: `cargo bench -- [peers] [libraries] [kinds] [isolation] [interfaces] [growth] [soak] [baseline] [WORD…]`.
//!
//! With no section it runs the first four. Other words keep only the rows that have them.
//! Everything runs on loopback, for a fixed time. docs/performance.md has the method.

mod baseline;
mod clients;
mod growth;
mod heavy;
mod interfaces;
mod isolation;
mod kinds;
mod libraries;
mod load;
mod peers;
mod postgres;
mod servers;
#[path = "../tests/suite/support/mod.rs"]
#[expect(
    dead_code,
    unused_imports,
    reason = "the benchmark needs only part of what the tests do"
)]
mod support;
mod wire;

const SECTIONS: [&str; 8] = [
    "peers",
    "libraries",
    "kinds",
    "isolation",
    "interfaces",
    "growth",
    "soak",
    "baseline",
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    if let [role, port] = &arguments[..]
        && role == servers::BARE_AXUM
    {
        return servers::serve_bare_axum(port).await;
    }
    let descriptors = nix::sys::resource::Resource::RLIMIT_NOFILE;
    let (_, most) = nix::sys::resource::getrlimit(descriptors).unwrap();
    nix::sys::resource::setrlimit(descriptors, most, most).ok();

    let named: Vec<_> = SECTIONS
        .into_iter()
        .filter(|section| arguments.iter().any(|given| given == section))
        .collect();
    for section in if named.is_empty() {
        &SECTIONS[..4]
    } else {
        &named
    } {
        match *section {
            "peers" => {
                peers::compare().await;
                postgres::compare().await
            }
            "libraries" => libraries::compare().await,
            "kinds" => kinds::scale().await,
            "isolation" => isolation::measure().await,
            "interfaces" => interfaces::compare().await,
            "baseline" => baseline::compare().await,
            "growth" => growth::measure().await,
            _ => {
                if wanted("file redis memory") {
                    growth::soak().await
                }
                if wanted("postgres") {
                    postgres::soak().await
                }
            }
        }
    }
}

/// Whether the command line asks for the row with this name.
fn wanted(name: &str) -> bool {
    let mut words = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench" && !SECTIONS.contains(&word.as_str()));
    words.all(|word| name.contains(&word))
}
