// Mock speech synthesis. As in Chrome and Safari, it fails with "not-allowed" until a user activation.
// `pendingUtterances` holds those that have not ended. None ends while `holdUtterances` is set.
Object.assign(window, { spokenUtterances: [], pendingUtterances: [] });
let hasBeenActive = false;
for (const type of ["click", "keydown"]) addEventListener(type, () => (hasBeenActive = true), true);
Object.defineProperty(navigator, "userActivation", { get: () => ({ hasBeenActive }) });
speechSynthesis.speak = (utterance) => {
  if (!hasBeenActive) return setTimeout(() => utterance.onerror({ error: "not-allowed" }));
  spokenUtterances.push({ text: utterance.text, lang: utterance.lang });
  pendingUtterances.push(utterance);
  setTimeout(() => utterance.onstart?.());
};
speechSynthesis.cancel = () => {
  for (const utterance of pendingUtterances.splice(0)) {
    setTimeout(() => utterance.onerror?.({ error: "interrupted" }));
  }
};
Object.defineProperty(speechSynthesis, "speaking", { get: () => pendingUtterances.length > 0 });
setInterval(() => window.holdUtterances || pendingUtterances.shift()?.onend?.(), 100);

// Mock camera that streams `window.cameraImageUrl`. As on a rotated phone, the size can change mid-stream.
// Its track is muted while `window.muteCamera` is set.
if (window.cameraImageUrl && navigator.mediaDevices) {
  navigator.mediaDevices.getUserMedia = async () => {
    if (window.denyCamera) throw new DOMException("Permission denied", "NotAllowedError");
    const [canvas, image] = [document.createElement("canvas"), new Image()];
    const context = canvas.getContext("2d");
    const drawFrame = async () => {
      const src = window.cameraImageUrl;
      if (image.src !== src) await Object.assign(image, { src }).decode();
      if (!image.complete) return;
      if (canvas.width !== image.width) Object.assign(canvas, { width: image.width, height: image.height });
      context.drawImage(image, 0, 0);
    };
    await drawFrame();
    setInterval(() => drawFrame().catch(() => {}), 100);
    const stream = canvas.captureStream();
    Object.defineProperty(stream.getVideoTracks()[0], "muted", { get: () => Boolean(window.muteCamera) });
    return stream;
  };
}
