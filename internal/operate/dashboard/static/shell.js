// What surrounds every page: the bar at the top, and the states in which there is no page to show.

import { token } from './api.js';
import { h } from './dom.js';
import * as format from './format.js';
import { link } from './route.js';
import { isDark, switchTheme } from './theme.js';
import { tones } from './verdict.js';
import { badge, empty } from './widgets.js';

const sections = [['', 'Overview'], ['tenants', 'Tenants'], ['rules', 'Rules'], ['dead', 'Dead letters']];

const logo = () => h('img', { src: 'icon.svg', alt: '', width: 26, height: 26 });

export function topBar(app, section) {
  const changeTheme = () => {
    switchTheme();
    app.redraw();
  };
  const otherTheme = isDark() ? 'Light theme' : 'Dark theme';
  return h('header.bar',
    h('a.brand', { href: link('') }, logo(), 'Weir'),
    app.session && h('span.pool', { title: `The pool ${app.session.pool}` }, app.session.pool),
    h('nav', { 'aria-label': 'Pages' }, sections.map(([page, label]) => h('a', { href: link(page), 'aria-current': page === section && 'page' },
      label, page === 'dead' && app.pool?.dead_letters > 0 && badge('plain', format.compact(app.pool.dead_letters))))),
    app.session && !app.isAdmin && badge('plain', 'Read-only'),
    pulse(app),
    h('button.quiet', { onclick: changeTheme, title: otherTheme, 'aria-label': otherTheme }, h('i.theme')),
    token.get() && h('button.quiet', { onclick: app.logOut }, 'Log out'));
}

// pulse carries the pool's state to every page.
function pulse({ pool, outage }) {
  if (outage) return h('span.pulse.bad', 'Not updating');
  if (!pool) return null;
  return h('a.pulse', { class: tones[pool.verdict.level], href: link(''), title: `Updated at ${format.clock(pool.now)}` }, pool.verdict.title);
}

export const staleNotice = (app, error) => h('p.notice.bad', { role: 'alert' },
  h('b', `These figures are from ${format.clock(app.shownAt)}. `), `${format.sentence(error.message)} `, h('span', 'Trying again.'));

export function failure(error) {
  const title = error.status === 404 ? 'Not found' : 'Cannot show this page';
  return h('section.card', { role: 'alert' }, empty(title, format.sentence(error.message), h('br'),
    error.status === 404 || error.status === 422 ? h('a', { href: link('tenants') }, 'See all tenants') : 'It keeps trying by itself.'));
}

export function logIn(app) {
  const onsubmit = event => {
    event.preventDefault();
    app.logIn(event.target.elements.token.value.trim());
  };
  return h('main.login', h('form.card', { onsubmit },
    h('h1.brand', logo(), 'Weir'),
    h('label', 'Token', h('input', {
      name: 'token', type: 'password', required: true, autofocus: true, autocomplete: 'current-password', pattern: '[ -~]+', title: 'A token is printable ASCII',
    })),
    app.refusal && h('p.notice.bad', { role: 'alert' }, app.refusal),
    h('button.primary', { type: 'submit' }, 'Log in'),
    h('p.muted', h('code', 'WEIR_ADMIN_TOKEN'), ' gives full access, and ', h('code', 'WEIR_VIEWER_TOKEN'), ' lets you look. It is kept until this tab closes.')));
}
