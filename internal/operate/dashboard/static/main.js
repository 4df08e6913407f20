// Opens the page that the address names, and keeps it up to date.
//
// A page is a function of app that returns its title, a load function that fetches its data, and
// a view function that describes it from that data.

import { get, token } from './api.js';
import { deadPage } from './dead.js';
import { closeDialogs } from './dialog.js';
import { h, render } from './dom.js';
import { History } from './history.js';
import { waiting } from './lanes.js';
import { overviewPage } from './overview.js';
import * as route from './route.js';
import { rulesPage } from './rules.js';
import { failure, logIn, staleNotice, topBar } from './shell.js';
import { tenantPage } from './tenant.js';
import { tenantsPage } from './tenants.js';
import { onThemeChange } from './theme.js';
import { lagIsKnown } from './verdict.js';

const interval = 2000;
const pages = new Map([['', overviewPage], ['tenants', tenantsPage], ['tenant', tenantPage], ['rules', rulesPage], ['dead', deadPage]]);

let open; // the page, with its data and its last error
let visits = 0;
let round = 0; // a refresh that a later one has overtaken changes nothing
let timer;
// places holds, by address, where each page was scrolled to and which link was followed from it.
const places = new Map();

const app = {
  session: null,
  pool: null,
  history: new History(),
  // outage is set while the worker or its store fails, as against refusing one request.
  outage: false,
  shownAt: null,
  // locked is set while a token is needed, and refusal says why the last one was not taken.
  locked: false,
  refusal: '',
  get params() { return route.current().params; },
  get isAdmin() { return app.session?.role === 'admin'; },
  redraw,
  refresh,
  filter(changes, delay = 0) {
    route.amend(changes);
    round++;
    schedule(delay);
  },
  logIn(value) {
    token.set(value);
    refresh();
  },
  logOut() {
    token.forget();
    location.reload();
  },
};

function navigate() {
  const name = pages.has(route.current().page) ? route.current().page : '';
  open = { section: name, ...pages.get(name)(app), key: ++visits, place: places.get(location.href) };
  document.title = `${open.title} · Weir`;
  closeDialogs();
  redraw();
  refresh();
}

function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), delay);
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const page = open;
  const [result] = await Promise.allSettled([readPool().then(() => page.load())]);
  if (mine !== round) return;
  const error = result.reason;
  if (error?.status === 401) {
    lock();
    return;
  }
  Object.assign(app, { locked: false, outage: Boolean(error) && ![403, 404, 422].includes(error.status) });
  page.error = error;
  if (!error) [page.data, app.shownAt] = [result.value, app.pool.now];
  schedule(interval);
  redraw();
  if (page.place && page.data) returnTo(page);
}

async function readPool() {
  app.session ??= await get('session');
  const pool = await get('pool');
  const { source, inbox_records: inbox, ready_tenants: ready } = pool.lag;
  app.history.record(pool.now, pool.totals, waiting(pool), lagIsKnown(pool) ? { source, inbox, ready } : { ready });
  app.pool = pool;
}

// lock stops asking until there is a new token, since wrong ones are counted against the address.
function lock() {
  const refusal = token.get() && 'That token was not accepted.';
  token.forget();
  closeDialogs();
  Object.assign(app, { locked: true, refusal, session: null });
  redraw();
}

function redraw() {
  const root = document.getElementById('app');
  if (app.locked) {
    render(root, logIn(app));
    return;
  }
  const { data, error, key, section, view } = open;
  const content = data ? view(data) : error ? failure(error) : h('p.loading.muted', 'Loading…');
  render(root, topBar(app, section),
    h('main', { key, tabindex: -1 }, data && error && staleNotice(app, error), h('div.stack', { class: data && error && 'stale' }, content)));
}

function returnTo(page) {
  [...document.querySelectorAll('main a')].find(a => a.href === page.place.followed)?.focus({ preventScroll: true });
  scrollTo(0, page.place.top);
  page.place = null;
}

history.scrollRestoration = 'manual';
addEventListener('hashchange', ({ oldURL, newURL }) => {
  places.set(oldURL, { top: scrollY, followed: newURL });
  navigate();
  scrollTo(0, 0);
  document.querySelector('main').focus({ preventScroll: true });
});
document.addEventListener('visibilitychange', () => document.hidden || app.locked || refresh());
onThemeChange(redraw);
navigate();
