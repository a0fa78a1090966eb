//! The stylesheet, the script and the logo, which are compiled in.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("/assets/console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("/assets/logo.svg", "image/svg+xml", include_str!("../assets/logo.svg")),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        // Their addresses have no version, so a browser must not keep them long past an upgrade.
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=60")];
        router.route(path, get(move || async move { (headers, content) }))
    })
}
