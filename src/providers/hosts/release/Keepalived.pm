# Follows keepalived's state, and repairs what keepalived does not repair by itself.
package Keepalived;
use strict;
use warnings;
use Fcntl qw(:flock O_NONBLOCK O_RDWR);
use Host;
use POSIX qw(mkfifo);
use Updates;

my $FIFO = "$RUN/vrrp.fifo";
# These count passes and not seconds, so that a pause of the whole machine triggers nothing.
my ($SILENT_PASSES, $FAULT_PASSES, $PASSES_BETWEEN_RESTARTS) = (12, 6, 40);

my $state = slurp("$RUN/vrrp-state") =~ s/\n//r;
my ($fifo, $needs_reload, $pid);
my ($last_sleeps, $silent_passes, $fault_passes, $last_repairs) = ('', 0, 0, '');

# In the background, since systemd may be busy.
sub systemctl { system "systemctl @_ mooring-keepalived >/dev/null 2>&1 &" }

# Returns a lock that keeps a new release from being activated, or false if an activation is in
# progress.
sub between_releases {
    open(my $lock, '<', '/var/lib/mooring') or return;
    return flock($lock, LOCK_SH | LOCK_NB) && $lock;
}

# The PID of keepalived's VRRP process, if it runs.
sub pid {
    my $file = "$RUN/vrrp.pid";
    $pid = $1 if slurp($file) =~ /^(\d+)\n/;
    undef $pid if $pid && index(slurp("/proc/$pid/cmdline"), "$RUN/keepalived.conf") < 0;
    save($file, "$pid\n") if $pid && !-e "$RUN/keepalived.conf";
    return $pid;
}

sub has_news_within {
    vec(my $watched, fileno $fifo, 1) = 1;
    return select($watched, undef, undef, $_[0]) > 0;
}

# Reads keepalived's notifications. Returns whether it has taken over, or has won against another
# active host.
sub has_won {
    my $has_won = 0;
    while ($fifo && sysread $fifo, my $lines, 65536) {
        $state = $1 while $lines =~ /^INSTANCE "mooring" (MASTER|BACKUP|FAULT|STOP) /gm;
        $has_won ||= $lines =~ /^INSTANCE \S+ MASTER/m;
    }
    if (!$fifo || (stat $fifo)[1] != ((stat $FIFO)[1] // 0)) {
        # A running keepalived still writes to the deleted FIFO until it is reloaded.
        $needs_reload = 1 if mkfifo($FIFO, 0600) && $fifo;
        sysopen(my $new, $FIFO, O_RDWR | O_NONBLOCK) or die "cannot open $FIFO: $!\n";
        $fifo = $new;
    }
    return $has_won;
}

sub is_at_fault {
    my ($is_active) = @_;
    # keepalived reports only changes, so its state is unknown if it got the FIFO by a reload.
    save("$RUN/vrrp-state", ($is_active ? 'MASTER' : $state || 'BACKUP') . "\n");
    return !$is_active && $state eq 'FAULT';
}

# Whether keepalived has woken and slept since the last call. Unless it is in the state FAULT, it
# handles five adverts a second.
sub has_slept {
    my ($sleeps) = slurp("/proc/$pid/status") =~ /^voluntary_ctxt_switches:\s*(\d+)/m or return 1;
    (my $before, $last_sleeps) = ($last_sleeps, "$pid $sleeps");
    return $before ne $last_sleeps;
}

# Commands for `ip` that give the active host every balancer's address, and leave a backup none.
sub address_repairs {
    my ($settings, $network) = @_;
    my ($is_active, $commands) = ($network->{has}{$settings->{anchor}[0]}, '');
    for (grep { $is_active xor $network->{has}{$_} } @{$settings->{floating}}) {
        my ($address, $interface) = split;
        my ($length, $options) = $address =~ /:/ ? (128, ' nodad preferred_lft 0') : (32, '');
        $commands .= $is_active ? "address add $address/$length dev $interface$options\n" : "address del $address/$length dev $interface\n";
    }
    return $commands;
}

sub repair_addresses {
    (my $before, $last_repairs) = ($last_repairs, address_repairs(@_));
    # A difference that is seen only once may be a change that keepalived is still making.
    return if !$last_repairs || $last_repairs ne $before;
    return if slurp("$RUN/keepalived.conf") ne slurp(release() . '/keepalived.conf');
    open(my $ip, '|-', 'ip -force -batch - 2>/dev/null') or die "cannot run ip: $!\n";
    print $ip $last_repairs;
    close $ip;
}

# $is_excused says that there is a known cause for the state FAULT.
sub repair {
    my ($settings, $network, $is_at_fault, $is_excused) = @_;
    my $is_running = pid();
    my $should_speak = $is_running && !$is_at_fault && (!$is_excused || $network->{has}{$settings->{anchor}[0]});
    $silent_passes = $should_speak && !has_slept() ? $silent_passes + 1 : 0;
    # A hung keepalived keeps the addresses, though another host has taken them.
    systemctl('kill --signal=KILL') if $silent_passes == $SILENT_PASSES;

    my $lock = between_releases() or return;
    save("$RUN/announced", slurp(release() . '/addresses')) if !-e "$RUN/announced";
    repair_addresses($settings, $network);
    # A keepalived that started before the host had its address stays in FAULT until it is
    # restarted.
    $fault_passes = $is_running && $is_at_fault && !$is_excused ? $fault_passes + 1 : 0;
    if ($fault_passes % $PASSES_BETWEEN_RESTARTS == $FAULT_PASSES) {
        systemctl('try-restart');
    } elsif ($is_running && ($needs_reload || !-e "$RUN/keepalived.conf")) {
        # keepalived stops watching its tracked files if their folder was deleted, until it is
        # reloaded.
        save("$RUN/keepalived.conf", slurp(release() . '/keepalived.conf'));
        systemctl('reload');
    }
    $needs_reload = 0;
}

# Restarts a keepalived whose program or libraries were replaced. Returns false if that must wait,
# because it would move the addresses.
sub update {
    my ($is_active) = @_;
    return 1 if !$pid || !Updates::is_replaced($pid);
    systemctl('try-restart') if !$is_active && between_releases();
    return !$is_active;
}

1;
