// Dialogs and passing notes. They live outside the page, so that its updates leave them alone.

import { h, render } from './dom.js';
import { sentence } from './format.js';

let toastTimer;

export function toast(text, tone = 'good') {
  const area = document.getElementById('toast');
  render(area, h('p', { class: tone }, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(area), tone === 'good' ? 6000 : 15000);
}

// attempt makes a button's handler, which says what went wrong and ignores a click while it works.
export const attempt = action => async ({ currentTarget: button }) => {
  if (button.ariaBusy === 'true') return;
  button.ariaBusy = 'true';
  try {
    await action();
  } catch (error) {
    toast(sentence(error.message), 'bad');
  } finally {
    button.ariaBusy = null;
  }
};

// dialog shows body until it is dismissed or one of its actions succeeds. An action has a label, a
// class and an async run function. The focus starts on the way out, so that Enter destroys nothing.
export function dialog(title, body, actions = []) {
  const box = document.body.appendChild(document.createElement('dialog'));
  box.setAttribute('aria-label', title);
  box.onclose = () => box.remove();
  const choose = action => attempt(async () => {
    try {
      await action.run();
      box.close();
    } catch (error) {
      draw(error);
    }
  });
  const draw = error => render(box,
    h('h2', title), h('div.body', body),
    error && h('p.notice.bad', { role: 'alert' }, sentence(error.message)),
    h('footer',
      h('button', { autofocus: true, onclick: () => box.close() }, actions.length === 1 ? 'Cancel' : 'Close'),
      actions.map(action => h('button', { class: action.class, onclick: choose(action) }, action.label))));
  draw();
  box.showModal();
}

export const closeDialogs = () => document.querySelectorAll('dialog').forEach(box => box.close());
