// The module-federation container that JupyterLab expects, written by hand so that nothing needs building.
// Jupyter has browsers cache an extension's files for good. This file must therefore never need to change,
// and it refreshes the others before it loads them.
(() => {
  const root = new URL("..", document.currentScript.src);
  const refresh = (name) => fetch(new URL(name, root), { cache: "no-cache" }).then((response) => response.text());
  let scope;

  async function shared(name) {
    const versions = Object.values(scope[name]);
    return (await (versions.find((version) => version.loaded) ?? versions[0]).get())();
  }

  (window._JUPYTERLAB ??= {})["ipy-agent"] = {
    init(sharedScope) {
      scope = sharedScope;
    },
    async get() {
      await Promise.all(JSON.parse(await refresh("package.json")).files.map(refresh));
      const { createPlugins } = await import(new URL("static/plugin.js", root));
      const plugins = await createPlugins(shared);
      return () => ({ __esModule: true, default: plugins });
    },
  };
})();
